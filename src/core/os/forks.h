// A forked child has the parent's memory, but none of its other threads: neither our workers nor a driver's.
// On a system without forks, the depth is always 0 and the handlers never run.
#ifndef OA_OS_FORKS_H
#define OA_OS_FORKS_H

// How many forks lie between the first process that asked and this one. Whoever starts threads notes it, and knows
// from another answer that they are gone. It must be cheap, since every job of the pool asks.
unsigned oa_os_fork_depth(void);

// Has the thread that forks call `before`, and then one of the others on each side. It lasts as long as the process.
void oa_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

#endif
