// The serial OpenBLAS claims its packing buffers from a process-wide table without a lock, so two threads can get
// the same one and both products come out wrong. The linker's --wrap sends those claims through here.
#ifdef OA_BLAS
#include <pthread.h>

static pthread_mutex_t buffer_table_lock = PTHREAD_MUTEX_INITIALIZER;

// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names
void *__real_blas_memory_alloc(int position);
void __real_blas_memory_free(void *buffer);

void *__wrap_blas_memory_alloc(int position) {
  pthread_mutex_lock(&buffer_table_lock);
  void *buffer = __real_blas_memory_alloc(position);
  pthread_mutex_unlock(&buffer_table_lock);
  return buffer;
}

void __wrap_blas_memory_free(void *buffer) {
  pthread_mutex_lock(&buffer_table_lock);
  __real_blas_memory_free(buffer);
  pthread_mutex_unlock(&buffer_table_lock);
}
// NOLINTEND(bugprone-reserved-identifier)
#endif
