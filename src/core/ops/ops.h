// The ops that other ops, gradient rules and the binding are built from. They check less than the table's rows do.
// Those that return a matrix return a new header and are tracked by autograd, unless they say otherwise.
#ifndef OA_OPS_H
#define OA_OPS_H

#include <inttypes.h>

#include "core/autograd.h"
#include "core/device.h"
#include "core/kernels/general.h"
#include "core/op.h"

// checks.c. Each names the operand in its error, and holds for a NULL (absent) one unless the context has failed.
bool oa_expect_shape(oa_context *ctx, const char *name, const oa_matrix *x, oa_shape shape);
bool oa_expect_rank(oa_context *ctx, const char *name, const oa_matrix *x, int lowest, int highest);
bool oa_expect_elements(oa_context *ctx, const char *name, const oa_matrix *x, int64_t count);
bool oa_expect_broadcast(oa_context *ctx, const char *name, const oa_matrix *x, oa_shape shape);
bool oa_expect_at_least(oa_context *ctx, const char *name, int64_t value, int64_t lowest);
bool oa_expect_no_nan(oa_context *ctx, const char *name, oa_matrix *x);
bool oa_expect_array(oa_context *ctx, const char *name, const oa_table *table);
// That the value is a matrix of an integer dtype, which a mask is not.
bool oa_expect_indices(oa_context *ctx, const char *name, oa_value value);
// That `x` has one element for each position of `shape`: in that shape but for axes of size 1, unless either is flat.
bool oa_expect_aligned(oa_context *ctx, const char *name, const oa_matrix *x, const char *whose, oa_shape shape);
// Checks values on their device, which may report later: fails with the complaint, a literal, if any element of the
// dense bool `suspects` is true. The float `x`, if any, has that shape and gives a value for the message.
void oa_refuse_where(oa_context *ctx, oa_matrix *suspects, oa_matrix *x, const char *complaint);
// The error of an op without a gradient rule whose operand needs a gradient. Returns NULL.
void *oa_refuse_detaching(oa_context *ctx, const char *name);
// Reads nil (all), an integer or an array of integers into one bit per axis.
bool oa_read_axes(oa_context *ctx, oa_value axes, int rank, unsigned *mask);
// The position of a string among the choices; -1, with an error that lists them, if it is none of them.
int oa_read_choice(oa_context *ctx, const char *name, oa_value given, const char *const *choices);
#define OA_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
// A table as it is, and any other value as an array of one.
static inline oa_table oa_as_list(oa_value *value) {
  return value->type == OA_TABLE ? *value->table : (oa_table){.items = value, .item_count = 1};
}

// For table rows whose variant is a formula.
static inline oa_formula oa_row_formula(const oa_context *ctx) { return (oa_formula)ctx->frame.variant; }

// map.c. Operands are matrices, numbers or nil; at least one is a matrix, whose dtype the result has.
oa_matrix *oa_map(oa_context *ctx, oa_formula formula, oa_value a, oa_value b);
static inline oa_matrix *oa_unary(oa_context *ctx, oa_formula formula, oa_matrix *x) {
  return oa_map(ctx, formula, oa_of(x), oa_nil());
}
static inline oa_matrix *oa_binary(oa_context *ctx, oa_formula formula, oa_matrix *a, oa_matrix *b) {
  return oa_map(ctx, formula, oa_of(a), oa_of(b));
}
static inline oa_matrix *oa_with_number(oa_context *ctx, oa_formula formula, oa_matrix *x, double number) {
  return oa_map(ctx, formula, oa_of(x), oa_number(number));
}
static inline oa_matrix *oa_scale(oa_context *ctx, oa_matrix *x, double factor) {
  return oa_with_number(ctx, oa_formula_mul, x, factor);
}
// The formula that gives the gradient of operand 0 or 1 from `a`, `b` and the result's gradient `g`.
oa_formula oa_derivative(oa_formula formula, int operand);

// These track nothing. The first two take any formula; `oa_evaluate_into` and those after it return their target.
oa_matrix *oa_evaluate(oa_context *ctx, oa_formula formula, oa_value a, oa_value b, oa_value g);
oa_matrix *oa_evaluate_into(oa_context *ctx, oa_matrix *out, oa_formula formula, oa_value a, oa_value b, oa_value g);
oa_matrix *oa_copy_into(oa_context *ctx, oa_matrix *out, oa_matrix *source);
oa_matrix *oa_fill(oa_context *ctx, oa_matrix *out, oa_value number);
oa_matrix *oa_full(oa_context *ctx, oa_dtype dtype, oa_shape shape, oa_value number);
oa_matrix *oa_zeros(oa_context *ctx, oa_dtype dtype, oa_shape shape);
// 1 where the comparison holds and 0 elsewhere, in `dtype`.
oa_matrix *oa_compare(oa_context *ctx, oa_formula formula, oa_value a, oa_value b, oa_dtype dtype);
// `a` where `mask` is not 0, else `b`. Two numbers give `dtype`.
oa_matrix *oa_where(oa_context *ctx, oa_matrix *mask, oa_value a, oa_value b, oa_dtype dtype);
// target = formula(target, source) for a user's matrix: checked by `oa_begin_write`, and safe when the two overlap.
// `copy` assigns.
void oa_update(oa_context *ctx, oa_formula formula, oa_matrix *target, oa_value source);

// What a user may write into a matrix of `dtype`: a number, adopted, or a matrix that a cast would not cut short.
oa_value oa_storable(oa_context *ctx, oa_value source, oa_dtype dtype);

// conversion.c. `oa_cast` and `oa_copy` give dense copies; `oa_as` and `oa_dense` return `x` itself if it qualifies.
oa_matrix *oa_cast(oa_context *ctx, oa_matrix *x, oa_dtype dtype);
oa_matrix *oa_copy(oa_context *ctx, oa_matrix *x);
oa_matrix *oa_as(oa_context *ctx, oa_matrix *x, oa_dtype dtype);
oa_matrix *oa_dense(oa_context *ctx, oa_matrix *x);
oa_matrix *oa_to_device(oa_context *ctx, oa_matrix *x, oa_device *device);
// Tells autograd that `y` holds the elements of `x`, perhaps reshaped, stretched or cast, and returns `y`.
oa_matrix *oa_track_unchanged(oa_context *ctx, oa_matrix *y, oa_matrix *x);
// Copies the packed row-major elements, `oa_bytes(x)` of them, to the host. Waits for the device.
bool oa_download(oa_context *ctx, oa_matrix *x, void *elements);
// The first element.
oa_value oa_read_scalar(oa_context *ctx, oa_matrix *x);

// views.c. `oa_reshape` is dense, `oa_regroup` has any strides; each copies only if it must.
oa_matrix *oa_reshape(oa_context *ctx, oa_matrix *x, oa_shape shape);
oa_matrix *oa_regroup(oa_context *ctx, oa_matrix *x, oa_shape shape);
// Dense [product of the other axes, last axis].
oa_matrix *oa_as_rows(oa_context *ctx, oa_matrix *x);
oa_matrix *oa_permute(oa_context *ctx, oa_matrix *x, const int *axes);
oa_matrix *oa_swap_axes(oa_context *ctx, oa_matrix *x, int first_axis, int second_axis);
oa_matrix *oa_expand(oa_context *ctx, oa_matrix *x, oa_shape shape);
oa_matrix *oa_unsqueeze(oa_context *ctx, oa_matrix *x, int axis);

// slices.c.
// Per axis: `count` positions from `start` on, `step` apart. A step of 0 picks one position and removes the axis.
typedef struct {
  int rank;
  struct oa_range {
    int64_t start, count, step;
  } ranges[OA_MAX_RANK];
} oa_selection;

oa_selection oa_everything(const oa_shape *shape);
// The first two give views, and so are the pieces, which `oa_pieces` stores in `pieces`.
oa_matrix *oa_select(oa_context *ctx, oa_matrix *x, oa_selection chosen);
oa_matrix *oa_narrow(oa_context *ctx, oa_matrix *x, int axis, int64_t start, int64_t length);
bool oa_pieces(oa_context *ctx, oa_matrix *x, int axis, const int64_t *sizes, int count, oa_matrix **pieces);
// The reverse of `oa_select`: zeros of `shape` with `x` in the chosen places.
oa_matrix *oa_spread(oa_context *ctx, oa_matrix *x, oa_shape shape, oa_selection chosen);
oa_matrix *oa_concat(oa_context *ctx, oa_matrices parts, int axis);

// searching.c. The flat i32 positions of the true elements of a bool matrix. A capture refuses it.
oa_matrix *oa_true_positions(oa_context *ctx, oa_matrix *mask);

// subscripts.c. x[index].
oa_matrix *oa_subscript(oa_context *ctx, oa_matrix *x, const oa_table *index);

// structure.c.
typedef struct {
  int64_t before[OA_MAX_RANK], after[OA_MAX_RANK];
} oa_padding;

oa_matrix *oa_pad(oa_context *ctx, oa_matrix *x, oa_padding padding, oa_value number);
// A view of the elements (i, i + offset) of the last two axes. It tracks nothing.
oa_matrix *oa_alias_diagonal(oa_context *ctx, const oa_matrix *x, int64_t offset);

// reductions.c. Reduced axes, one bit each, stay with size 1.
#define OA_ALL_AXES(x) ((1U << (x)->shape.rank) - 1)
oa_matrix *oa_sum(oa_context *ctx, oa_matrix *x, unsigned axes);
oa_matrix *oa_mean(oa_context *ctx, oa_matrix *x, unsigned axes);
// Undoes broadcasting.
oa_matrix *oa_sum_to(oa_context *ctx, oa_matrix *x, oa_shape shape);
// Refuses an i32 `y` that has wrapped. `estimate` is the same result in floats.
void oa_refuse_wrapped(oa_context *ctx, oa_matrix *y, oa_matrix *estimate);
// These track nothing. `oa_scan` is along one axis, into `dtype`.
oa_matrix *oa_reduce(oa_context *ctx, oa_reduction kind, oa_matrix *x, unsigned axes);
oa_matrix *oa_scan(oa_context *ctx, oa_matrix *x, int axis, oa_scan_params params, oa_dtype dtype);

// statistics.c. Returns the values of `gradient`, whose derivative by `x` is undefined wherever `y` is 0, as at the tip
// of a cone. A later pass that needs it there gets NaN.
oa_matrix *oa_with_kinks(oa_context *ctx, oa_matrix *gradient, oa_matrix *x, oa_matrix *y);

// indexing.c. `indices` has the rank of `x` and, off `axis`, its sizes or size 1; the result is stretched over those.
oa_matrix *oa_gather(oa_context *ctx, oa_matrix *x, oa_matrix *indices, int axis, oa_index_params params);
// The flattened indices, in a shape of this rank that has size 1 off `axis`.
oa_matrix *oa_along_axis(oa_context *ctx, oa_matrix *indices, int rank, int axis);
// Rows of `x [V, ...]` at the flattened indices.
oa_matrix *oa_gather_rows(oa_context *ctx, oa_matrix *x, oa_matrix *indices);
// Writes into the dense `out`, and tracks nothing.
oa_matrix *oa_scatter_into(oa_context *ctx, oa_matrix *out, oa_matrix *indices, oa_matrix *source, int axis,
                           oa_index_params params);
// The first gives a copy of `x` with the source set or added; the second adds into zeros of `length` along `axis`.
oa_matrix *oa_scatter(oa_context *ctx, oa_matrix *x, oa_matrix *indices, oa_matrix *source, int axis,
                      oa_index_params params);
oa_matrix *oa_scatter_sum(oa_context *ctx, int64_t length, oa_matrix *indices, oa_matrix *source, int axis,
                          oa_index_params params);

// sorting.c. The i32 positions of the first `count` elements along `axis` in stable sorted order.
oa_matrix *oa_sort_order(oa_context *ctx, oa_matrix *x, int axis, int64_t count, bool descending);

// products.c. activation(alpha * a b + beta * addend) for `a [..., M, K]` and `b [..., K, N]`, whose leading axes
// broadcast; the addend may be NULL and broadcasts to the result.
typedef struct {
  oa_matrix *a, *b, *addend;
  double alpha, beta;
  oa_formula activation;
} oa_product;

oa_matrix *oa_multiply(oa_context *ctx, oa_product product);
static inline oa_matrix *oa_matmul(oa_context *ctx, oa_matrix *a, oa_matrix *b) {
  return oa_multiply(ctx, (oa_product){.a = a, .b = b, .alpha = 1});
}
// A view with the last two axes swapped.
oa_matrix *oa_transposed(oa_context *ctx, oa_matrix *x);
// That the weight has rank 2, and that its axis `axis` is the last one of `x`.
bool oa_expect_weight(oa_context *ctx, const char *name, const oa_matrix *x, const oa_matrix *weight, int axis);
// activation(x w^T + bias), with the shapes checked.
oa_matrix *oa_linear(oa_context *ctx, oa_matrix *x, oa_matrix *weight, oa_matrix *bias, oa_formula activation);

// softmax.c. Along the last axis, of f32 or f64. A row of scores that are all -inf gives zeros.
oa_matrix *oa_softmax(oa_context *ctx, oa_matrix *x, bool logarithm);
oa_matrix *oa_softmax_of_scores(oa_context *ctx, oa_matrix *scores);

// attention.c. A float mask in `dtype`, stretched to the scores; NULL for none.
oa_matrix *oa_score_mask(oa_context *ctx, oa_matrix *mask, oa_dtype dtype, oa_shape scores);

// quantized.c. The product is x times the transpose of the weights, with the operands checked.
oa_matrix *oa_quantized_product(oa_context *ctx, oa_matrix *x, const oa_matrix *weights);
oa_value oa_quantized_to_device(oa_context *ctx, const oa_matrix *weights, oa_device *device);

#endif
