#include "core/cpu/threads.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "core/context.h"
#include "core/os/forks.h"
#include "core/os/memory.h"
#include "core/os/threads.h"

enum { CACHE_LINE = 64, SPINS_PER_CHECK = 256 };

// Long enough to bridge the Lua code between two ops, short enough that an idle host pays next to nothing.
static const double SPIN_SECONDS = 300e-6;

// Each thread starts on its own share of a job, so that consecutive ops find their rows in that core's cache, and
// then helps with the others'.
typedef struct {
  alignas(CACHE_LINE) _Atomic uint64_t share; // chunks [low half, high half) are unclaimed
  oa_threads *pool;
  oa_os_thread thread;
} worker;

struct oa_threads {
  oa_chunk_function *function; // these two are read only while a claimed chunk keeps the job alive
  void *job;
  atomic_uint generation;
  atomic_int sleepers;
  atomic_bool stopping;
  int count, started;  // both include the caller
  unsigned fork_depth; // of the process whose threads the workers are
  alignas(CACHE_LINE) atomic_uint unfinished;
  oa_os_lock lock;
  oa_os_condition wake;
  worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// The owner takes chunks from the front and the others from the back.
static bool claim(worker *from, bool own, uint32_t *chunk) {
  uint64_t share = atomic_load(&from->share);
  while ((uint32_t)share < share >> 32) {
    *chunk = own ? (uint32_t)share : (uint32_t)(share >> 32) - 1;
    if (atomic_compare_exchange_weak(&from->share, &share, own ? share + 1 : share - (UINT64_C(1) << 32))) return true;
  }
  return false;
}

static void work(oa_threads *pool, int self) {
  unsigned finished = 0;
  for (int i = 0; i < pool->count; i++) {
    worker *from = &pool->workers[(self + i) % pool->count];
    for (uint32_t chunk; claim(from, i == 0, &chunk); finished++) pool->function(pool->job, chunk, self);
  }
  if (finished > 0) atomic_fetch_sub(&pool->unfinished, finished);
}

static void await_job(oa_threads *pool, unsigned seen) {
  double give_up = oa_clock() + SPIN_SECONDS;
  do {
    for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
      if (atomic_load(&pool->generation) != seen) return;
      relax();
    }
  } while (oa_clock() < give_up);
  oa_os_acquire(&pool->lock);
  atomic_fetch_add(&pool->sleepers, 1);
  while (atomic_load(&pool->generation) == seen) oa_os_wait(&pool->wake, &pool->lock);
  atomic_fetch_sub(&pool->sleepers, 1);
  oa_os_release(&pool->lock);
}

static void serve(void *argument) {
  worker *self = argument;
  oa_threads *pool = self->pool;
  for (;;) {
    unsigned seen = atomic_load(&pool->generation);
    if (atomic_load(&pool->stopping)) return;
    work(pool, (int)(self - pool->workers));
    await_job(pool, seen);
  }
}

// The share of a worker that fails to start goes to the rest.
static void start_workers(oa_threads *pool) {
  for (pool->started = 1; pool->started < pool->count; pool->started++) {
    worker *next = &pool->workers[pool->started];
    next->pool = pool;
    next->thread = (oa_os_thread){.run = serve, .argument = next};
    if (!oa_os_thread_start(&next->thread)) break;
  }
}

static void announce(oa_threads *pool) {
  atomic_fetch_add(&pool->generation, 1);
  if (atomic_load(&pool->sleepers) == 0) return;
  oa_os_acquire(&pool->lock);
  oa_os_wake_all(&pool->wake);
  oa_os_release(&pool->lock);
}

static size_t pool_bytes(int count) { return sizeof(oa_threads) + (size_t)count * sizeof(worker); }

static void reset(oa_threads *pool, int count) {
  memset(pool, 0, pool_bytes(count));
  pool->count = count;
  pool->fork_depth = oa_os_fork_depth();
}

// In a forked child the workers are gone, yet the lock and the condition still count them. It starts afresh.
static void forget_parents_workers(oa_threads *pool) {
  if (pool->fork_depth != oa_os_fork_depth()) reset(pool, pool->count);
}

oa_threads *oa_threads_new(int count) {
  oa_threads *pool = oa_os_allocate(pool_bytes(count), CACHE_LINE);
  if (pool) reset(pool, count);
  return pool;
}

void oa_threads_free(oa_threads *pool) {
  if (!pool) return;
  forget_parents_workers(pool);
  atomic_store(&pool->stopping, true);
  announce(pool);
  for (int i = 1; i < pool->started; i++) oa_os_thread_join(&pool->workers[i].thread);
  oa_os_free(pool);
}

void oa_threads_run(oa_threads *pool, uint32_t chunks, oa_chunk_function *function, void *job) {
  forget_parents_workers(pool);
  if (pool->started == 0) start_workers(pool);
  pool->function = function;
  pool->job = job;
  atomic_store_explicit(&pool->unfinished, chunks, memory_order_relaxed);
  for (int i = 0; i < pool->count; i++) {
    uint64_t first = (uint64_t)oa_divide_up((int64_t)chunks * i, pool->count);
    uint64_t end = (uint64_t)oa_divide_up((int64_t)chunks * (i + 1), pool->count);
    atomic_store_explicit(&pool->workers[i].share, first | end << 32, memory_order_release);
  }
  announce(pool);
  work(pool, 0);
  for (unsigned spin = 1; atomic_load(&pool->unfinished) > 0; spin++) {
    relax();
    if (spin % (8 * SPINS_PER_CHECK) == 0) oa_os_thread_yield(); // a worker may be waiting for this very core
  }
}
