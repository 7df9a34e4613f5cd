// idle FRAMES: one small product every 16 ms, between which the workers must fall asleep. Prints the share of a core.
#include <glob.h>
#include <time.h>

#include "host.h"

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// Threads that are not asleep, this one among them.
static int count_awake(void) {
  glob_t paths;
  CHECK(glob("/proc/self/task/*/stat", 0, NULL, &paths) == 0);
  int awake = 0;
  for (size_t i = 0; i < paths.gl_pathc; i++) {
    FILE *file = fopen(paths.gl_pathv[i], "r");
    char line[128];
    CHECK(file && fgets(line, sizeof line, file));
    awake += !strstr(line, ") S ");
    fclose(file);
  }
  globfree(&paths);
  return awake;
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  lua_State *L = oa_lua_newstate(&(oa_options){.size = sizeof(oa_options), .threads = 4}, OA_LUA_TRUSTED);
  RUN(L, "local x = oa.ones { 160, 160 }; function frame() x:matmul(x):free() end; frame()");
  CHECK(count_threads() == 4);
  double wall = seconds(CLOCK_MONOTONIC), used = seconds(CLOCK_PROCESS_CPUTIME_ID);
  for (long frame = strtol(argv[1], NULL, 10); frame > 0; frame--) {
    RUN(L, "frame()");
    usleep(16000);
  }
  printf("%.3f of a core\n", (seconds(CLOCK_PROCESS_CPUTIME_ID) - used) / (seconds(CLOCK_MONOTONIC) - wall));
  while (count_awake() > 1) usleep(1000);
  lua_close(L);
  return 0;
}
