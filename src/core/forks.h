// A forked child has none of a driver's threads, so a device that its parent opened would hang it.
#ifndef OA_FORKS_H
#define OA_FORKS_H

#include "core/device.h"

// Puts a guard in front of a device's backend. In a forked child the device's work then fails, and closing it leaves
// the driver alone.
void oa_guard_against_forks(oa_device *device);

#endif
