// Loading oa, all of its library included, leaves the process and the globals as they were.
#include <link.h>
#include <signal.h>

#include "host.h"

static int is_vulkan(struct dl_phdr_info *library, size_t size, void *data) {
  (void)size, (void)data;
  return strstr(library->dlpi_name, "vulkan") != NULL;
}

typedef struct {
  void (*handlers[NSIG])(int);
} signal_table;

static signal_table read_handlers(void) {
  signal_table table = {0};
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0) table.handlers[number] = action.sa_handler;
  }
  return table;
}

int main(void) {
  signal_table before = read_handlers();
  lua_State *L = own_state();
  RUN(L, "local before = {}\n"
         "for name, value in pairs(_G) do before[name] = value end\n"
         "local oa = require 'oa'\n"
         "assert(oa.nn and oa.optim and oa.data and oa.models and oa.save)\n"
         "for name, value in pairs(_G) do assert(before[name] == value, name) end");
  signal_table after = read_handlers();
  CHECK(memcmp(&before, &after, sizeof before) == 0);
  CHECK(count_threads() == 1);
  CHECK(!dl_iterate_phdr(is_vulkan, NULL));
  lua_close(L);
  return 0;
}
