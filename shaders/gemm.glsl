// What the product's shaders share: its arguments, and what becomes of a finished sum. For each batch,
//   result [m, n] = activation(alpha * a [m, k] b [k, n] + beta * addend).
// k is the depth, and the sums are f32 whatever the dtype. The backward pass is two more products, dy b^T and a^T dy,
// in which a transpose is only a swap of strides.
//
// A small result has too few sums to fill a GPU. Its depth is then cut into splits, whose sums go to
// `partials [splits, batches, m, n]`. gemm_finish.comp adds those in order, so the result does not depend on timing.
#include "dtypes.glsl"
#include "formulas.glsl" // its formula is the activation
#include "gpu/program.h"

CONSTANT(1) int DTYPE = OA_F32;

struct Arguments {
  address result, a, b, addend, partials;
  int m, n, k, batches, inner_batches, splits, split_depth;
  float alpha, beta;
  ivec2 a_strides, b_strides, addend_strides; // along rows and columns
  int result_row;
  int by_fours; // rows of the result, the addend and the partial sums are aligned
  int team;     // of gemm_dots.glsl
};
SHARABLE_ARGUMENTS;

struct ProductTable {
  oa_gpu_product_table batches;
  oa_gpu_epilogue epilogue;
};
TABLE_OF(ProductTable);
#include "epilogue.glsl"

// Where an operand's matrix number `batch` starts. A product of one batch may come without a table.
#define batch_offset(strides, batch) \
  (batch == 0 ? 0 : batch / args.inner_batches * table.batches.strides[0] + \
                    batch % args.inner_batches * table.batches.strides[1])

#define A_OPERAND(batch, top) Operand(args.a, batch_offset(a_strides, batch), args.a_strides, top, args.m)
#define B_OPERAND(batch, left) Operand(args.b, batch_offset(b_strides, batch), args.b_strides.yx, left, args.n)

// Where the sums that this invocation hands on belong.
int result_start, addend_start, partial_start;

void aim_at(int split, int batch) {
  result_start = batch_offset(out_strides, batch);
  addend_start = batch_offset(addend_strides, batch);
  partial_start = (split * args.batches + batch) * args.m * args.n;
}

int result_offset(int i, int j) { return result_start + i * args.result_row + j; }
int addend_offset(int i, int j) { return addend_start + i * args.addend_strides.x + j * args.addend_strides.y; }
int partial_offset(int i, int j) { return partial_start + i * args.n + j; }

vec4 load_four(address base, int i) {
  if (DTYPE == OA_F32) return read_vec4(base, i);
  uvec4 bits = read_word2(element(base, i, 2)).xxyy >> uvec4(0, 16, 0, 16) & 0xffffu;
  if (DTYPE == OA_BF16) return uintBitsToFloat(bits << 16);
  return vec4(from_f16(bits.x), from_f16(bits.y), from_f16(bits.z), from_f16(bits.w));
}

void store_four(address base, int i, vec4 values) {
  if (HAS_EPILOGUE) {
    finish_four(base, i, values);
  } else if (DTYPE == OA_F32) {
    vec4_at(base, i) = values;
  } else {
    uvec4 bits;
    [[unroll]] for (int c = 0; c < 4; c++) bits[c] = DTYPE == OA_F16 ? to_f16(values[c]) : to_bf16(values[c]);
    U64Cell(element(base, i, 2)).value = packUint2x32(bits.xz | bits.yw << 16);
  }
}

// Turns the whole sum of element (i, j) into its result.
void finish(int i, int j, float sum) {
  precise float value = sum * args.alpha;
  if (args.addend != 0) value += args.beta * read_float(args.addend, addend_offset(i, j), DTYPE);
  value = apply_formula(value, 0, 0);
  if (HAS_EPILOGUE) {
    finish_one(args.result, result_offset(i, j), value);
  } else {
    store_float(args.result, result_offset(i, j), DTYPE, value);
  }
}

// Hands on one split's sum for element (i, j), if that exists.
void deliver(int i, int j, float sum) {
  if (i >= args.m || j >= args.n) return;
  if (args.splits > 1) {
    f32_at(args.partials, partial_offset(i, j)) = sum;
  } else {
    finish(i, j, sum);
  }
}

// The same for columns [j, j + 4): in one store where that is possible.
void deliver(int i, int j, vec4 sums) {
  if (i >= args.m || j >= args.n) return;
  if (args.by_fours == 0) {
    [[dont_unroll]] for (int c = 0; c < 4; c++, sums = sums.yzwx) deliver(i, j + c, sums.x);
  } else if (args.splits > 1) {
    vec4_at(args.partials, partial_offset(i, j)) = sums;
  } else {
    precise vec4 values = sums * args.alpha;
    if (args.addend != 0) values += args.beta * load_four(args.addend, addend_offset(i, j));
    if (FORMULA_ROW != oa_formula_copy) {
      [[dont_unroll]] for (int c = 0; c < 4; c++) values = vec4(values.yzw, apply_formula(values.x, 0, 0));
    }
    store_four(args.result, result_offset(i, j), values);
  }
}
