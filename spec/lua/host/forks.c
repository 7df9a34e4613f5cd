// forks DEVICE: a forked child can close a state whose threads it lacks, and compute on the CPU. On another device it
// gets an error.
#include <sys/wait.h>

#include "host.h"

static const char COMPUTE[] = "assert((x + x):sum():scalar() == 2 * x:size())";
static const char MULTIPLY[] = "local m = oa.ones({ 200, 200 }, 'f64'); assert(m:matmul(m):sum():scalar() == 8e6)";

typedef enum { ONLY_CLOSES, COMPUTES, CHANGES_THREADS, CHILDREN } child;

static void be_child(lua_State *L, child kind, bool on_cpu) {
  alarm(20);
  if (kind == CHANGES_THREADS) RUN(L, "oa.setThreads(3)");
  if (kind != ONLY_CLOSES && !on_cpu) {
    CHECK(run(L, COMPUTE) == OA_ERROR && strstr(lua_tostring(L, -1), "before this process was forked"));
    CHECK(run(L, "return x:at(0)") == OA_ERROR);
    RUN(L, "oa.setDevice 'cpu'; x = oa.ones { 1 << 17 }; collectgarbage()");
  }
  if (kind != ONLY_CLOSES) {
    RUN(L, COMPUTE);
    RUN(L, MULTIPLY);
    CHECK(count_threads() > 1);
  }
  lua_close(L);
  _exit(EXIT_SUCCESS);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  oa_options options = OA_OPTIONS_INIT;
  options.threads = 2;
  lua_State *L = oa_lua_newstate(&options, OA_LUA_TRUSTED);
  RUN(L, MULTIPLY);
  lua_pushstring(L, argv[1]);
  lua_setglobal(L, "device");
  RUN(L, "oa.setDevice(device); x = oa.ones { 1 << 17 }");
  for (child kind = ONLY_CLOSES; kind < CHILDREN; kind++) {
    RUN(L, COMPUTE);
    usleep(20000); // the workers fall asleep
    pid_t process = fork();
    CHECK(process >= 0);
    if (process == 0) be_child(L, kind, strcmp(argv[1], "cpu") == 0);
    int status;
    CHECK(waitpid(process, &status, 0) == process && status == 0);
  }
  RUN(L, COMPUTE);
  lua_close(L);
  return 0;
}
