// Our arithmetic needs the default floating-point mode: no traps, rounding to nearest, and subnormals kept. A host may
// run in another, which is displaced while we work. Threads that start meanwhile, a driver's too, inherit the default.
#ifndef OA_FLOAT_MODE_H
#define OA_FLOAT_MODE_H

#include <stdbool.h>
#include <stdint.h>

// A thread's control bits; 0 stands for the default.
typedef uint32_t oa_float_mode;

#if defined(__x86_64__)
enum { OA_SSE_DEFAULT = 0x1F80, OA_SSE_FLAGS = 0x3F };
static inline bool oa_float_mode_is_default(void) {
  return (__builtin_ia32_stmxcsr() & ~OA_SSE_FLAGS) == OA_SSE_DEFAULT;
}
#else
bool oa_float_mode_is_default(void);
#endif

// The rare halves of the next two functions.
oa_float_mode oa_displace_float_mode(void);
void oa_restore_float_mode(oa_float_mode displaced);

// Around our work, on any thread. They nest.
static inline oa_float_mode oa_enter_float_mode(void) {
  return oa_float_mode_is_default() ? 0 : oa_displace_float_mode();
}
static inline void oa_leave_float_mode(oa_float_mode displaced) {
  if (displaced) oa_restore_float_mode(displaced);
}

// Gives the host its mode back, and says whether that had been displaced.
bool oa_lend_float_mode(void);

// Runs a statement that calls one of the host's functions.
#define OA_IN_HOSTS_FLOAT_MODE(...)                                                                                    \
  do {                                                                                                                 \
    bool lent = oa_lend_float_mode();                                                                                  \
    __VA_ARGS__;                                                                                                       \
    if (lent) oa_displace_float_mode();                                                                                \
  } while (0)

#endif
