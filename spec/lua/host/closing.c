// Lua does not finalize what a finalizer makes while the state closes. The host gets that memory back all the same.
#include "host.h"

int main(void) {
  ledger counts = {0};
  oa_options options = counted_options(&counts);
  lua_State *L = oa_lua_newstate(&options, OA_LUA_TRUSTED);
  RUN(L, "local x = oa.ones { 1000 }\n"
         "local function makeMore() kept = { x + x, x:slice(0, 1, 2), x:detach():requiresGrad(true) * 2 } end\n"
         "last = setmetatable({}, { __gc = makeMore })");
  lua_close(L);
  CHECK(counts.bytes == 0);
  return 0;
}
