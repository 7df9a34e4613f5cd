// The time, for deadlines and measurements.
#ifndef OA_OS_CLOCK_H
#define OA_OS_CLOCK_H

// Seconds since some moment in the past. It never goes back, and resolves a microsecond or better. It must be cheap,
// since idle workers spin on it. Any thread may call it, and so may a signal handler.
double oa_clock(void);

#endif
