// What makes OpenBLAS safe to call from our threads.
#ifndef OA_CPU_BLAS_LOCK_H
#define OA_CPU_BLAS_LOCK_H

#include <stdbool.h>

// Whether OpenBLAS has a buffer to work in, or can map one. It must not be called otherwise.
bool oa_blas_is_usable(void);

#endif
