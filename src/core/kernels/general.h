// Kernels for every dtype. They compute in the type of their first input: f32 (for halves too), f64 or an integer.
#ifndef OA_KERNELS_GENERAL_H
#define OA_KERNELS_GENERAL_H

#include "core/kernels/kernels.h"
#include "core/value.h"

typedef enum {
#define FORMULA(name, value) oa_formula_##name,
#include "core/kernels/formulas.def"
  // These exist in integer_formulas.def alone.
  oa_formula_bitwiseAnd,
  oa_formula_bitwiseOr,
  oa_formula_bitwiseXor,
  OA_FORMULA_COUNT
} oa_formula;

enum { OA_MAP_INPUTS = 3, OA_PROGRAM_OPERANDS = 16 };

// map: out <- a?, b?, g?. Any strides and dtypes; the inputs broadcast to `out`, and one may be the very same view.
// An absent input is its constant. Integer results wrap, except that `copy` converts as `cast` does.
typedef struct {
  oa_formula formula;
  oa_dtype compute; // any dtype; stands in for that of the first input
  oa_value constants[OA_MAP_INPUTS];
} oa_map_params;

// The loop of a map or a chain, with neighbouring axes merged where every operand allows it. The outputs come first.
typedef struct {
  int rank;
  int64_t size[OA_MAX_RANK];
  int64_t stride[OA_PROGRAM_OPERANDS][OA_MAX_RANK];
} oa_map_loop;

void oa_plan_map(const oa_launch *launch, oa_map_loop *loop);

typedef enum {
  OA_SUM,
  OA_SUM_SQUARES,
  OA_PRODUCT,
  OA_MAXIMUM, // NaN if any element is
  OA_MINIMUM,
  OA_POSITION_OF_MAXIMUM, // the position of the first NaN, else of the first extreme element
  OA_POSITION_OF_MINIMUM,
} oa_reduction;

// reduce: out (outer * inner elements, any dtype) <- x [outer, length, inner]. The CPU lets an f32 x have any stride
// along its first axis, and keeps a sum of squares in f64 if `out` is that.
typedef struct {
  oa_reduction kind;
  bool mean; // a float sum is divided by `length`
} oa_reduce_params;

// scan: out <- x, both [outer, length, inner] and of any dtypes: the running sum or product along the middle axis.
typedef struct {
  bool product, reverse;
  bool exclusive; // each element is left out of its own result
} oa_scan_params;

// sort: i32 order [rows, count] <- x [rows, length]: the positions of the first `count` elements in sorted order.
// Equal elements keep their order; NaNs are equal and above everything else.
typedef struct {
  bool descending;
  int64_t skipped; // so many leading elements of the order are left out; unless that is 0, `count` is 1
} oa_sort_params;

// gather:  out [outer, count, inner] <- x [outer, length, inner], indices: out[o, k, i] = x[o, indices[o, k, i], i].
// scatter: out [outer, length, inner] <- source, indices: out[o, indices[o, k, i], i] = source[o, k, i], k ascending.
// `indices` (any integer dtype) and `source` are [outer, count, inner] with any strides. A bad index is an error.
typedef struct {
  bool add;    // scatter adds to `out`
  bool ignore; // positions that hold `ignored` are skipped; gather gives 0 there
  int64_t ignored;
} oa_index_params;

// refuse: bool suspects, which it only reads <- float x, both dense and of one shape. A true suspect is an error.
typedef struct {
  const char *complaint; // a literal without a percent sign
} oa_refuse_params;

#endif
