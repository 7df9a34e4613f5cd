// The serial OpenBLAS claims its packing buffers from a process-wide table without a lock, so two threads can get
// the same one and both products come out wrong. The linker's --wrap sends those claims through here.
#ifdef OA_BLAS
#include <pthread.h>

// The table has at least this many entries. Once it is full OpenBLAS prints a warning and may crash, so a claim waits.
enum { MOST_BUFFERS = 50 };

static pthread_mutex_t buffer_table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t buffer_returned = PTHREAD_COND_INITIALIZER;
static int buffers_claimed;

// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names
void *__real_blas_memory_alloc(int position);
void __real_blas_memory_free(void *buffer);

void *__wrap_blas_memory_alloc(int position) {
  pthread_mutex_lock(&buffer_table_lock);
  while (buffers_claimed == MOST_BUFFERS) pthread_cond_wait(&buffer_returned, &buffer_table_lock);
  buffers_claimed++;
  void *buffer = __real_blas_memory_alloc(position);
  pthread_mutex_unlock(&buffer_table_lock);
  return buffer;
}

void __wrap_blas_memory_free(void *buffer) {
  pthread_mutex_lock(&buffer_table_lock);
  __real_blas_memory_free(buffer);
  buffers_claimed--;
  pthread_cond_signal(&buffer_returned);
  pthread_mutex_unlock(&buffer_table_lock);
}
// NOLINTEND(bugprone-reserved-identifier)
#endif
