// Threads, and what they wait on.
#ifndef OA_OS_THREADS_H
#define OA_OS_THREADS_H

#include <stdbool.h>
#include <stdint.h>

// How many processors this process may run on, or has a quota of time for, rounded up; at least 1.
int oa_os_processor_count(void);

// The caller sets the first two members, and keeps the structure in place until the thread has been joined.
typedef struct {
  void (*run)(void *argument);
  void *argument;
  uint64_t opaque;
} oa_os_thread;

// The thread begins in its starter's floating-point mode, and leaves the process's signals to the host's threads.
// False if none can be started. The work is then done without it, so a system without threads may always say that.
bool oa_os_thread_start(oa_os_thread *thread);
// Waits until `run` has returned.
void oa_os_thread_join(oa_os_thread *thread);
// Offers this thread's processor to another that is ready to run.
void oa_os_thread_yield(void);
// For how long this thread has run. A system that cannot tell to a tenth of a millisecond gives `oa_clock()`.
double oa_os_thread_seconds(void);

// These three are ready when all their bytes are zero, and need no release. They must not move while in use.
typedef struct {
  uint64_t opaque[8];
} oa_os_lock;

typedef struct {
  uint64_t opaque[8];
} oa_os_condition;

typedef struct {
  uint64_t opaque[2];
} oa_os_once;

// A thread must not acquire a lock that it holds.
void oa_os_acquire(oa_os_lock *lock);
void oa_os_release(oa_os_lock *lock);

// Releases the lock, sleeps, and acquires it again. It may also return without having been woken.
void oa_os_wait(oa_os_condition *condition, oa_os_lock *lock);
void oa_os_wake_one(oa_os_condition *condition);
void oa_os_wake_all(oa_os_condition *condition);

// The first caller runs the function, and no caller returns before that has.
void oa_os_run_once(oa_os_once *once, void (*function)(void));

#endif
