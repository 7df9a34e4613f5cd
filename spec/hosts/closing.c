// Lua does not finalize what a finalizer makes while the state closes. The host gets that memory back all the same.
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/lsan_interface.h>
#endif

#include "host.h"

int main(void) {
#if defined(__SANITIZE_ADDRESS__)
  __lsan_disable(); // the records of those matrices stay
#endif
  ledger counts = {0};
  oa_options options = counted_options(&counts);
  lua_State *L = oa_lua_newstate(&options, OA_LUA_TRUSTED);
  RUN(L, "local x = oa.ones { 1000 }\n"
         "local function makeMore() kept = { x + x, x:slice(0, 1, 2) } end\n"
         "last = setmetatable({}, { __gc = makeMore })");
  lua_close(L);
  CHECK(counts.bytes == 0);
  return 0;
}
