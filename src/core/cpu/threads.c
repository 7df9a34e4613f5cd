// A job is over when its last chunk is. So a worker that loses its core in the middle of a chunk holds everyone up for
// some milliseconds, which is longer than most jobs. The pool therefore keeps only as many workers as find a core free.
//
// Each worker compares the time for which it was awake with the time for which it ran, and complains if it keeps losing
// some. The caller benches a worker for each complaint. Now and then it tries more again, less often after each
// failure.
#include "core/cpu/threads.h"

#include <math.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "core/context.h"
#include "core/os/forks.h"
#include "core/os/memory.h"
#include "core/os/threads.h"

enum { CACHE_LINE = 64, SPINS_PER_CHECK = 256, ROUNDS_BEFORE_YIELDING = 4 };

// Long enough to bridge the Lua code between two ops, short enough that an idle host pays next to nothing.
static const double SPIN_SECONDS = 300e-6;

// A scheduler hands a core over for 3 or 4 ms at a time. A worker puts up with two such turns in a row, which any
// background task may take, and with losing a tenth of its time. One that is back from the bench puts up with none.
static const double TOLERATED_SECONDS = 9e-3, TOLERATED_SHARE = 0.1, TOLERATED_ON_TRIAL = 1.5e-3;
static const double AUDIT_SECONDS = 1e-3; // between a worker's looks at its own time, each of which is a system call

// A failed trial costs about one of the scheduler's turns, which is under a hundredth of the longest rest.
static const double TRIAL_SECONDS = 20e-3, LONGEST_REST = 0.64;
// A job this long gains from the benched workers, even if it has to wait a turn or two for them.
static const double LONG_JOB_SECONDS = 50e-3;

// Each thread starts on its own share of a job, so that consecutive ops find their rows in that core's cache, and
// then helps with the others'.
typedef struct {
  alignas(CACHE_LINE) _Atomic uint64_t share; // chunks [low half, high half) are unclaimed
  oa_threads *pool;
  oa_os_thread thread;
} worker;

// The caller's own notes on how many threads to use.
typedef struct {
  int most, step;        // no more than there are processors; how many the next trial adds
  double rest, next_try; // seconds between a complaint and a trial; the time of the next one
} roster;

struct oa_threads {
  oa_chunk_function *function; // these two are read only while a claimed chunk keeps the job alive
  void *job;
  atomic_uint generation;
  atomic_int playing; // the threads below this number take part, and the rest are benched
  atomic_int sleepers, complaints;
  atomic_bool stopping;
  int count, started;  // both include the caller
  unsigned fork_depth; // of the process whose threads the workers are
  alignas(CACHE_LINE) atomic_uint unfinished;
  roster roster;
  oa_os_lock lock;
  oa_os_condition wake, recall; // for those that wait for a job, and for the benched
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

static void set_playing(oa_threads *pool, int count) {
  if (atomic_exchange(&pool->playing, count) >= count) return;
  oa_os_acquire(&pool->lock);
  oa_os_wake_all(&pool->recall);
  oa_os_release(&pool->lock);
}

// A worker's account of the time that it has lost to other threads.
typedef struct {
  double since, run_until_then; // the clock and the thread's own running time at the last audit
  double lost;                  // beyond the tolerated share
} account;

static void open_account(account *a) {
  a->run_until_then = oa_os_thread_seconds();
  a->since = oa_clock();
}

static void audit(oa_threads *pool, account *a) {
  account before = *a;
  open_account(a);
  double awake = a->since - before.since, run = a->run_until_then - before.run_until_then;
  a->lost = fmax(0, a->lost + (1 - TOLERATED_SHARE) * awake - run);
  if (a->lost < TOLERATED_SECONDS) return;
  a->lost = 0;
  atomic_fetch_add(&pool->complaints, 1);
}

// Returns the number of chunks that it ran, which is at most `most`.
static uint32_t work(oa_threads *pool, int self, uint32_t most) {
  uint32_t finished = 0;
  for (int i = 0, shares = atomic_load(&pool->playing); i < shares; i++) {
    worker *from = &pool->workers[(self + i) % shares];
    for (uint32_t chunk; finished < most && claim(from, i == 0, &chunk); finished++)
      pool->function(pool->job, chunk, self);
  }
  if (finished > 0) atomic_fetch_sub(&pool->unfinished, finished);
  return finished;
}

// After a short while the core is offered to whoever waits for it, which may be the caller itself.
static void await_job(oa_threads *pool, unsigned seen, account *a) {
  const double start = oa_clock();
  if (start > a->since + AUDIT_SECONDS) audit(pool, a);
  for (int round = 1; round == 1 || oa_clock() < start + SPIN_SECONDS; round++) {
    for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
      if (atomic_load(&pool->generation) != seen) return;
      relax();
    }
    if (round == ROUNDS_BEFORE_YIELDING) oa_os_thread_yield();
  }
  audit(pool, a);
  oa_os_acquire(&pool->lock);
  atomic_fetch_add(&pool->sleepers, 1);
  while (atomic_load(&pool->generation) == seen) oa_os_wait(&pool->wake, &pool->lock);
  atomic_fetch_sub(&pool->sleepers, 1);
  oa_os_release(&pool->lock);
  open_account(a);
}

// It offers its core at once, so that it loses that, if it is going to, before it holds a chunk.
static void await_recall(oa_threads *pool, int self, account *a) {
  oa_os_acquire(&pool->lock);
  while (self >= atomic_load(&pool->playing)) oa_os_wait(&pool->recall, &pool->lock);
  oa_os_release(&pool->lock);
  a->lost = TOLERATED_SECONDS - TOLERATED_ON_TRIAL;
  open_account(a);
  oa_os_thread_yield();
  audit(pool, a);
}

static void serve(void *argument) {
  oa_threads *pool = ((worker *)argument)->pool;
  int self = (int)((worker *)argument - pool->workers);
  account own = {0};
  open_account(&own);
  for (;;) {
    if (self >= atomic_load(&pool->playing)) await_recall(pool, self, &own);
    unsigned seen = atomic_load(&pool->generation);
    if (atomic_load(&pool->stopping)) return;
    work(pool, self, UINT32_MAX);
    await_job(pool, seen, &own);
  }
}

// The share of a worker that fails to start goes to the rest.
static void start_workers(oa_threads *pool) {
  pool->roster = (roster){.most = (int)oa_min(pool->count, oa_os_processor_count()), .rest = TRIAL_SECONDS};
  atomic_store(&pool->playing, pool->roster.most);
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
  set_playing(pool, pool->count);
  announce(pool);
  for (int i = 1; i < pool->started; i++) oa_os_thread_join(&pool->workers[i].thread);
  oa_os_free(pool);
}

// How many threads the next job gets. Trials that pass add twice as many each time.
static int choose_players(oa_threads *pool) {
  roster *r = &pool->roster;
  int playing = atomic_load(&pool->playing);
  if (playing == r->most && atomic_load(&pool->complaints) == 0) return playing;
  int complaints = atomic_exchange(&pool->complaints, 0);
  double now = oa_clock();
  if (complaints > 0) {
    bool trial_failed = r->step > 1 && now < r->next_try + r->rest;
    if (r->step > 1) r->rest = trial_failed ? fmin(4 * r->rest, LONGEST_REST) : TRIAL_SECONDS;
    r->step = 1;
    r->next_try = now + r->rest;
    playing = (int)oa_max(1, playing - complaints);
  } else if (now > r->next_try) {
    playing = (int)oa_min(playing + r->step, r->most);
    r->step *= 2;
    r->next_try = now + TRIAL_SECONDS;
  }
  set_playing(pool, playing);
  return playing;
}

// Runs the caller's first chunk, and judges the rest of its share by that. The chunk may only have lost its core for a
// turn, so the next one must confirm it.
static bool proves_long(oa_threads *pool, uint32_t share) {
  for (int sample = 0; sample < 2; sample++) {
    double start = oa_clock();
    if (work(pool, 0, 1) == 0 || (oa_clock() - start) * share < LONG_JOB_SECONDS) return false;
  }
  return true;
}

void oa_threads_run(oa_threads *pool, uint32_t chunks, oa_chunk_function *function, void *job) {
  forget_parents_workers(pool);
  if (pool->started == 0) start_workers(pool);
  int playing = choose_players(pool);
  pool->function = function;
  pool->job = job;
  atomic_store_explicit(&pool->unfinished, chunks, memory_order_relaxed);
  for (int i = 0; i < playing; i++) {
    uint64_t first = (uint64_t)oa_divide_up((int64_t)chunks * i, playing);
    uint64_t end = (uint64_t)oa_divide_up((int64_t)chunks * (i + 1), playing);
    atomic_store_explicit(&pool->workers[i].share, first | end << 32, memory_order_release);
  }
  announce(pool);
  bool recalled = playing < pool->roster.most && proves_long(pool, chunks / (uint32_t)playing);
  if (recalled) set_playing(pool, pool->roster.most);
  work(pool, 0, UINT32_MAX);
  for (unsigned spin = 1; atomic_load(&pool->unfinished) > 0; spin++) {
    relax();
    if (spin % (8 * SPINS_PER_CHECK) == 0) oa_os_thread_yield(); // a worker may be waiting for this very core
  }
  if (recalled) set_playing(pool, playing);
}
