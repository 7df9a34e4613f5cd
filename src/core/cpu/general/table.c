#include "core/cpu/real.h"

oa_cpu_kernel *const VARIANT(oa_cpu_kernels)[OA_KERNEL_COUNT] = {
#define OA_GENERAL_KERNEL(name) [oa_kernel_##name] = VARIANT(oa_cpu_##name),
#if defined(OA_COMPUTE_INTEGER)
#define OA_FLOAT_KERNEL(name)
#else
#define OA_FLOAT_KERNEL OA_GENERAL_KERNEL
#endif
#include "core/kernels/kernels.def"
};
