// A forked child has the parent's memory, but none of its other threads: neither our workers nor a driver's.
#ifndef OA_FORKS_H
#define OA_FORKS_H

#include "core/device.h"

// How many forks lie between the first process that asked and this one. Whoever starts threads notes it, and knows
// from another answer that they are gone.
unsigned oa_fork_depth(void);

// Puts a guard in front of a device's backend. In a forked child the device's work then fails, and closing it leaves
// the driver alone.
void oa_guard_against_forks(oa_device *device);

#endif
