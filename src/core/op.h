// The op table. One row per op gives its arguments, so checks, defaults, the Lua binding and help all come from it.
//
// A caller may give any argument by its name in the row, in a trailing table: f(x, {keepDims = true}). So an option,
// such as `reduction` or `mode`, is just an optional argument of the row, and the op's function sees no difference.
// Only an OA_ARG_RECORD, and an OA_ARG_TABLE named `options` or `config`, takes a table with fields as it is.
#ifndef OA_OP_H
#define OA_OP_H

#include "core/value.h"

enum { OA_MAX_ARGUMENTS = 24 };

// The first five kinds are the op's operands, which must share one dtype unless the op promotes them.
typedef enum {
  OA_ARG_OPERAND,           // .matrix
  OA_ARG_FLOAT,             // .matrix, of a float dtype
  OA_ARG_WEIGHTS,           // .matrix, which may be quantized
  OA_ARG_OPERAND_OR_NUMBER, // as given, which may also be true or false
  OA_ARG_OPERANDS,          // .matrices, from an array of at least one, or given one by one
  OA_ARG_MATRIX,            // .matrix, of any dtype of its own
  OA_ARG_SOURCE,            // as given: a matrix of its own dtype, a number, true or false; see `oa_storable`
  OA_ARG_QUANTIZED,         // .matrix, quantized
  OA_ARG_INDICES,           // .matrix, of an integer dtype
  OA_ARG_MATRICES,          // .matrices, of any number, dtypes and devices
  OA_ARG_INTEGER,           // .integer
  OA_ARG_NUMBER,            // .number, and .integer if it was one
  OA_ARG_BOOLEAN,           // .boolean
  OA_ARG_STRING,            // .text and .length
  OA_ARG_DTYPE,             // .dtype
  OA_ARG_SHAPE,             // .shape, from an array of 1 to OA_MAX_RANK integers of any sign
  OA_ARG_TABLE,             // .table
  OA_ARG_RECORD,            // as given, which may be a table with fields
  OA_ARG_ANY,               // as given
} oa_argument_kind;

typedef struct {
  const char *name;
  oa_argument_kind kind;
  bool optional;
  oa_value fallback; // stands in for nil
} oa_argument;

// clang-format off
#define OA_ARG(KIND, NAME) {.name = #NAME, .kind = OA_ARG_##KIND}
#define OA_OPTIONAL(KIND, NAME) {.name = #NAME, .kind = OA_ARG_##KIND, .optional = true}
#define OA_INTEGER_OR(NAME, n) {#NAME, OA_ARG_INTEGER, true, {.type = OA_INTEGER, .number = (n), .integer = (n)}}
#define OA_NUMBER_OR(NAME, x) {#NAME, OA_ARG_NUMBER, true, {.type = OA_NUMBER, .number = (x)}}
#define OA_BOOLEAN_OR(NAME, b) {#NAME, OA_ARG_BOOLEAN, true, {.type = OA_BOOLEAN, .boolean = (b)}}
#define OA_STRING_OR(NAME, s) {#NAME, OA_ARG_STRING, true, {.type = OA_STRING, .text = (s), .length = sizeof(s) - 1}}
#define OA_DTYPE_OR(NAME, s) {#NAME, OA_ARG_DTYPE, true, {.type = OA_STRING, .text = (s), .length = sizeof(s) - 1}}
// clang-format on

typedef enum {
  OA_WIDEN = 1,       // f16 and bf16 operands arrive as f32, and f32 results are rounded back once, at the end
  OA_NO_GRADIENT = 2, // has no gradient rule, so an operand that needs a gradient is refused outside noGrad
  OA_PRIVATE = 4,     // serves the Lua library only
  OA_CONSTANT = 8,    // the derivative is 0 almost everywhere, so nothing is tracked
  OA_PROMOTE = 16,    // operands arrive in the dtype that they have in common; for OA_ARG_FLOAT, integers as f32
  OA_EXACT = 32,      // and i32 and i64 must not be rounded on the way: the CPU computes in f64, and rounds the results
} oa_op_flags;

typedef oa_value oa_op_function(oa_context *ctx, const oa_value *args);

typedef struct {
  const char *name;
  oa_op_function *function;
  int variant; // the function finds it in `ctx->frame.variant`
  unsigned flags;
  const char *help;
  const oa_argument *arguments; // ends with a nameless one
} oa_op;

// A row: OA_OP("name", function, variant, flags, "One line of help.", arguments...).
// A public row called "linalg.solve" is `oa.linalg.solve` in Lua, and is no method.
// clang-format off
#define OA_OP(name, function, variant, flags, help, ...) \
  {name, function, variant, flags, help, (const oa_argument[]){__VA_ARGS__, {0}}}
// clang-format on

// Each family is an array that ends with a nameless row; this array ends with NULL.
extern const oa_op *const oa_op_families[];

const oa_op *oa_find_op(const char *name);

// Checks the arguments and runs the op on its operands' device. `args` has room for OA_MAX_ARGUMENTS and is changed.
// The caller opens a frame named after the op, and the result belongs to that frame.
oa_value oa_call(oa_context *ctx, const oa_op *op, oa_value *args, int count);

// Its first step: puts the arguments that were given by name, or one by one, in the row's order. Returns their number.
int oa_arrange_arguments(oa_context *ctx, const oa_op *op, oa_value *args, int count);

// Reads a table of options, or nil, into `values`, in the order of `options`, which ends with a nameless one.
bool oa_read_options(oa_context *ctx, oa_value table, const oa_argument *options, oa_value *values);

#endif
