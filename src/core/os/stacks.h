// A function that runs on a stack of its own, on the calling thread, and can pause at any depth.
#ifndef OA_OS_STACKS_H
#define OA_OS_STACKS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct oa_os_stack oa_os_stack;

// `bytes` is a multiple of 64 KB. Pages that are never touched should cost nothing, and an overflow should fault.
// NULL when memory runs out.
oa_os_stack *oa_os_stack_new(size_t bytes, void (*work)(void *argument), void *argument);
// Paused work is dropped.
void oa_os_stack_free(oa_os_stack *stack);

// Continues the work if it is paused, and else starts it, in the caller's floating-point mode. Returns when it has
// paused or returned. Each call may come from another thread, but they come one at a time.
void oa_os_stack_run(oa_os_stack *stack);
// For the work itself: goes back to the caller of `oa_os_stack_run`.
void oa_os_stack_pause(oa_os_stack *stack);
// True from a pause until the work is continued or dropped.
bool oa_os_stack_is_paused(const oa_os_stack *stack);
// Forgets paused work, whose functions never return. The next run starts afresh.
void oa_os_stack_drop(oa_os_stack *stack);

#endif
