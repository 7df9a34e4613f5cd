// The serial OpenBLAS claims its packing buffers from a process-wide table without a lock, so two threads can get
// the same one and both products come out wrong. The linker's --wrap sends those claims through here.
//
// It maps a new buffer when all are claimed, keeps it for good, and retries for ever if there is no room. So a claim
// that needs a new buffer first finds out whether one fits, and otherwise waits for another thread's.
#include "core/cpu/blas_lock.h"

#ifdef OA_BLAS
#include <pthread.h>
#include <sys/mman.h>

// The table has at least MOST_BUFFERS entries; once it is full OpenBLAS prints a warning and may crash. A buffer takes
// 128 MB and a page on x86-64, and less on AArch64.
enum { MOST_BUFFERS = 50, BUFFER_BYTES = 129 << 20 };

static pthread_mutex_t buffer_table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t buffer_returned = PTHREAD_COND_INITIALIZER;
static int buffers_claimed, buffers_mapped;

static void lock(void) { pthread_mutex_lock(&buffer_table_lock); }
static void unlock(void) { pthread_mutex_unlock(&buffer_table_lock); }

// The threads that had buffers when the process was forked never return them to the child.
static void unlock_in_child(void) {
  buffers_mapped -= buffers_claimed;
  buffers_claimed = 0;
  pthread_cond_init(&buffer_returned, NULL);
  unlock();
}

static void watch_forks(void) { pthread_atfork(lock, unlock, unlock_in_child); }

static bool another_buffer_fits(void) {
  if (buffers_mapped == MOST_BUFFERS) return false;
  void *trial = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trial != MAP_FAILED && munmap(trial, BUFFER_BYTES) == 0;
}

// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names
void *__real_blas_memory_alloc(int position);
void __real_blas_memory_free(void *buffer);

void *__wrap_blas_memory_alloc(int position) {
  lock();
  while (buffers_claimed == buffers_mapped && !another_buffer_fits())
    pthread_cond_wait(&buffer_returned, &buffer_table_lock);
  if (buffers_claimed++ == buffers_mapped) buffers_mapped++;
  void *buffer = __real_blas_memory_alloc(position);
  unlock();
  return buffer;
}

void __wrap_blas_memory_free(void *buffer) {
  lock();
  __real_blas_memory_free(buffer);
  buffers_claimed--;
  pthread_cond_signal(&buffer_returned);
  unlock();
}
// NOLINTEND(bugprone-reserved-identifier)

bool oa_blas_is_usable(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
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
