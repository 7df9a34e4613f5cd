// lifetime DEVICE ROUNDS SLACK: opens oa in a coroutine that dies, queues work and closes the state, again and again.
// SLACK is the bytes that the C library and a driver may keep.
#include <malloc.h>

#include "host.h"

static const char script[] = "local loader = coroutine.create(function() require 'oa'; error 'dies' end)\n"
                             "assert(not coroutine.resume(loader))\n"
                             "loader = nil\n"
                             "collectgarbage()\n"
                             "local oa = require 'oa'\n"
                             "oa.setThreads(3)\n"
                             "oa.setDevice(device)\n"
                             "local x = oa.ones { 160, 160 }:requiresGrad(true)\n"
                             "assert(x:matmul(x):at(0, 0) == 160)\n"
                             "pending = x:matmul(x)";

static void run_rounds(const char *device, long rounds) {
  for (long round = 0; round < rounds; round++) {
    lua_State *L = own_state();
    lua_pushstring(L, device);
    lua_setglobal(L, "device");
    RUN(L, script);
    CHECK(count_threads() > 1);
    lua_close(L);
  }
}

static size_t bytes_in_use(void) {
  struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  run_rounds(argv[1], 1);
  int descriptors = count_entries("/proc/self/fd");
  size_t bytes = bytes_in_use();
  run_rounds(argv[1], strtol(argv[2], NULL, 10));
  while (count_threads() > 1) usleep(1000); // a joined thread leaves the list a little later
  CHECK(count_entries("/proc/self/fd") == descriptors);
  CHECK(bytes_in_use() <= bytes + strtoul(argv[3], NULL, 10));
  return 0;
}
