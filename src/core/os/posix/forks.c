#include "core/os/forks.h"

#include <pthread.h>

static unsigned fork_depth; // changes only while the process has a single thread

static void count_fork(void) { fork_depth++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

unsigned oa_os_fork_depth(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  return fork_depth;
}

void oa_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  pthread_atfork(before, in_parent, in_child);
}
