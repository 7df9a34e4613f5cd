// The kernel behind oa.linalg. It exists where the build has OpenBLAS.
#ifndef OA_KERNELS_LINALG_H
#define OA_KERNELS_LINALG_H

#include "core/kernels/kernels.h"

// LAPACK counts its working memory, about four times a matrix, in 32 bits.
enum { OA_LINALG_MOST_ELEMENTS = 1 << 28 };

// linalg: each operand has one more axis in front of those shown, the batch. Inputs have any strides, and none is
// empty. A matrix `a` with an element that is not finite is an error. K is the lesser of M and N.
typedef enum {
  // factors [N, N], i32 pivots [N] <- a [N, N]. Both are as LAPACK leaves them, so the factors are transposed.
  OA_LU,
  OA_LU_SOLVE,         // x [N, R] <- factors, pivots, b [N, R]: a x = b. A singular matrix is an error.
  OA_TRIANGULAR_SOLVE, // the same for a lower triangle, transposed like the factors, and with NULL for the pivots
  OA_DETERMINANT,      // [1, 1] <- factors, pivots
  OA_COFACTORS,        // [N, N] <- factors, pivots: the gradient of the determinant
  OA_CHOLESKY,         // l [N, N] <- the lower triangle of a [N, N]
  OA_QR,               // q [M, K or M], r [K or M, N] <- a [M, N]
  OA_SVD,              // u [M, K or M], s [K], vh [K or N, N] <- a [M, N]
  OA_EIGH,             // values [N], vectors [N, N] <- the lower triangle of a [N, N]
  OA_LEAST_SQUARES,    // i32 rank [1], x [N, R] <- a [M, N], b [M, R], where R alone may be 0
} oa_linalg_method;

typedef struct {
  oa_linalg_method method;
  bool transposed; // a solve is for the transpose of a
  double rcond;    // of least squares
} oa_linalg_params;

#endif
