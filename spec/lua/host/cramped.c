// Products give their result when the address space has room for no thread's stack and none of OpenBLAS's buffers, and
// when it has room for fewer buffers than there are threads.
#include <sys/resource.h>

#include "host.h"

static void leave_room(size_t megabytes) {
  char text[64];
  FILE *sizes = fopen("/proc/self/statm", "r");
  CHECK(sizes && fgets(text, sizeof text, sizes));
  fclose(sizes);
  struct rlimit limit;
  CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
  limit.rlim_cur = strtoul(text, NULL, 10) * (size_t)getpagesize() + (megabytes << 20);
  CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

int main(void) {
#if !defined(__SANITIZE_ADDRESS__) // which maps memory as it goes, and aborts where it cannot
  const bool can_limit = true;
#else
  const bool can_limit = false;
#endif
  lua_State *L = oa_lua_newstate(NULL, OA_LUA_TRUSTED);
  RUN(L, "function multiply(n)\n"
         "  oa.setThreads(4)\n"
         "  local m = oa.ones({ n, n }, 'f64')\n"
         "  assert(m:matmul(m):sum():scalar() == n * n * n)\n"
         "end");
  if (can_limit) leave_room(6);
  RUN(L, "multiply(64); multiply(200)");
  if (can_limit) leave_room(200);
  RUN(L, "multiply(600)");
  lua_close(L);
  return 0;
}
