// The serial OpenBLAS claims its packing buffers from a process-wide table without a lock, so two threads can get
// the same one and both products come out wrong. The linker's --wrap sends those claims through here.
//
// It maps a new buffer when all are claimed, keeps it for good, and retries for ever if there is no room. So a claim
// that needs a new buffer first finds out whether one fits, and otherwise waits for another thread's.
#include "core/cpu/blas_lock.h"

#ifdef OA_BLAS
#include "core/os/forks.h"
#include "core/os/memory.h"
#include "core/os/threads.h"

// The table has at least MOST_BUFFERS entries; once it is full OpenBLAS prints a warning and may crash. A buffer takes
// 128 MB and a page on x86-64, and less on AArch64.
enum { MOST_BUFFERS = 50, BUFFER_BYTES = 129 << 20 };

static oa_os_lock buffer_table_lock;
static oa_os_condition buffer_returned;
static int buffers_claimed, buffers_mapped;

static void lock(void) { oa_os_acquire(&buffer_table_lock); }
static void unlock(void) { oa_os_release(&buffer_table_lock); }

// The threads that had buffers when the process was forked never return them to the child.
static void unlock_in_child(void) {
  buffers_mapped -= buffers_claimed;
  buffers_claimed = 0;
  buffer_returned = (oa_os_condition){0};
  unlock();
}

static void watch_forks(void) { oa_os_at_fork(lock, unlock, unlock_in_child); }

static bool another_buffer_fits(void) { return buffers_mapped < MOST_BUFFERS && oa_os_has_room_for(BUFFER_BYTES); }

// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names
void *__real_blas_memory_alloc(int position);
void __real_blas_memory_free(void *buffer);

void *__wrap_blas_memory_alloc(int position) {
  lock();
  while (buffers_claimed == buffers_mapped && !another_buffer_fits()) oa_os_wait(&buffer_returned, &buffer_table_lock);
  if (buffers_claimed++ == buffers_mapped) buffers_mapped++;
  void *buffer = __real_blas_memory_alloc(position);
  unlock();
  return buffer;
}

void __wrap_blas_memory_free(void *buffer) {
  lock();
  __real_blas_memory_free(buffer);
  buffers_claimed--;
  oa_os_wake_one(&buffer_returned);
  unlock();
}
// NOLINTEND(bugprone-reserved-identifier)

bool oa_blas_is_usable(void) {
  static oa_os_once once;
  oa_os_run_once(&once, watch_forks);
  lock();
  if (buffers_mapped == 0 && another_buffer_fits()) {
    __real_blas_memory_free(__real_blas_memory_alloc(0));
    buffers_mapped = 1;
  }
  bool usable = buffers_mapped > 0;
  unlock();
  return usable;
}
#endif
