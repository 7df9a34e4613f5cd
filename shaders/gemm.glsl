// What the product's shaders share: its arguments, and what becomes of a finished sum. For each batch,
//   result [m, n] = activation(alpha * a [m, k] b [k, n] + beta * addend).
// k is the depth, and the sums are f32 whatever the dtype. The backward pass is two more products, dy b^T and a^T dy,
// in which a transpose is only a swap of strides.
//
// A small result has too few sums to fill a GPU. Its depth is then cut into splits, whose sums go to
// `partials [splits, batches, m, n]`. gemm_finish.comp adds those in order, so the result does not depend on timing.
#include "dtypes.glsl"
#include "formulas.glsl" // its formula is the activation

CONSTANT(1) int DTYPE = OA_F32;

struct Arguments {
  address result, a, b, addend, partials;
  int m, n, k, batches, inner_batches, splits, split_depth;
  float alpha, beta;
  ivec2 a_strides, b_strides, addend_strides; // along rows and columns
  int result_row;
  int by_fours; // rows of the result, the addend and the partial sums are aligned f32
};
PUSH_ARGUMENTS;
TABLE_OF(oa_gpu_product_table);

// Where an operand's matrix number `batch` starts. A product of one batch comes without a table.
#define batch_offset(strides, batch) \
  (batch == 0 ? 0 : batch / args.inner_batches * table.strides[0] + batch % args.inner_batches * table.strides[1])

int addend_offset(int batch, int i, int j) {
  return batch_offset(addend_strides, batch) + i * args.addend_strides.x + j * args.addend_strides.y;
}

// Turns the whole sum of element (i, j) into its result.
void finish(int batch, int i, int j, float sum) {
  sum *= args.alpha;
  if (args.addend != 0) sum += args.beta * load_float(args.addend, addend_offset(batch, i, j), DTYPE);
  store_float(args.result, batch_offset(out_strides, batch) + i * args.result_row + j, DTYPE, apply_formula(sum, 0, 0));
}

// Hands on one split's sums for columns [j, j + 4) of row i, as far as they exist: in one store where that is possible.
// The loop for the other cases stays rolled, as callers unroll theirs and each copy would hold the activation.
void deliver(int split, int batch, int i, int j, vec4 sums) {
  if (i >= args.m || j >= args.n) return;
  int partial = ((split * args.batches + batch) * args.m + i) * args.n + j;
  if (args.by_fours != 0 && args.splits > 1) {
    vec4_at(args.partials, partial) = sums;
  } else if (args.by_fours != 0 && FORMULA_ROW == oa_formula_copy) {
    sums *= args.alpha;
    if (args.addend != 0) sums += args.beta * vec4_at(args.addend, addend_offset(batch, i, j));
    vec4_at(args.result, batch_offset(out_strides, batch) + i * args.result_row + j) = sums;
  } else {
    [[dont_unroll]] for (int c = 0; c < min(4, args.n - j); c++, sums = sums.yzwx) {
      if (args.splits > 1) {
        f32_at(args.partials, partial + c) = sums.x;
      } else {
        finish(batch, i, j + c, sums.x);
      }
    }
  }
}
