#include "core/float_mode.h"

#if defined(__x86_64__)

// The C library also computes with the x87 unit, and takes the rounding of strtod and printf from it. So a mode holds
// SSE's register and, above it, x87's control word, each as its difference from the default.
enum { X87_DEFAULT = 0x37F };

static oa_float_mode read_mode(void) {
  uint16_t x87;
  __asm__ volatile("fnstcw %0" : "=m"(x87));
  return (__builtin_ia32_stmxcsr() ^ OA_SSE_DEFAULT) | (uint32_t)(x87 ^ X87_DEFAULT) << 16;
}

// x87 would trap on a flag that our work has left behind, as soon as that exception is unmasked.
static void change_mode(oa_float_mode from, oa_float_mode to) {
  __builtin_ia32_ldmxcsr((to & UINT16_MAX) ^ OA_SSE_DEFAULT);
  uint16_t x87 = (uint16_t)(to >> 16 ^ X87_DEFAULT);
  if (from >> 16 != to >> 16) __asm__ volatile("fnclex; fldcw %0" : : "m"(x87));
}

#else
#if defined(__aarch64__)

static oa_float_mode read_mode(void) {
  uint64_t control;
  __asm__ volatile("mrs %0, fpcr" : "=r"(control));
  return (oa_float_mode)control;
}

static void change_mode(oa_float_mode from, oa_float_mode to) {
  (void)from;
  __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)to));
}

#else

#include <fenv.h>

// Standard C reaches only the rounding.
static oa_float_mode read_mode(void) { return (oa_float_mode)(fegetround() ^ FE_TONEAREST); }

static void change_mode(oa_float_mode from, oa_float_mode to) {
  (void)from;
  fesetround((int)to ^ FE_TONEAREST);
}

#endif

bool oa_float_mode_is_default(void) { return read_mode() == 0; }

#endif

// The mode belongs to the thread, and so does the memory of what was displaced.
static _Thread_local oa_float_mode hosts_mode;

oa_float_mode oa_displace_float_mode(void) {
  oa_float_mode displaced = hosts_mode = read_mode();
  change_mode(displaced, 0);
  return displaced;
}

void oa_restore_float_mode(oa_float_mode displaced) {
  hosts_mode = 0;
  change_mode(0, displaced);
}

bool oa_lend_float_mode(void) {
  oa_float_mode displaced = hosts_mode;
  oa_leave_float_mode(displaced);
  return displaced != 0;
}
