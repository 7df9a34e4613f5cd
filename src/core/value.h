// Arguments and results of ops. They mirror Lua's values without depending on Lua, and live in the current frame.
#ifndef OA_VALUE_H
#define OA_VALUE_H

#include "core/matrix.h"

typedef enum {
  OA_NIL,
  OA_BOOLEAN,
  OA_INTEGER,
  OA_NUMBER,
  OA_STRING,
  OA_MATRIX,
  OA_QUANTIZED,
  OA_TABLE,
  OA_FOREIGN
} oa_type;

typedef struct oa_table oa_table;

typedef struct {
  oa_type type;
  union {
    bool boolean;
    struct {
      double number; // also set for an integer
      int64_t integer;
    };
    struct {
      const char *text; // of a foreign value: the name of its type
      size_t length;
    };
    oa_matrix *matrix; // also of quantized weights; NULL for nil
    oa_table *table;
    // What `oa_call` turns arguments of these kinds into:
    oa_dtype dtype;
    const oa_shape *shape;
    oa_matrices matrices;
  };
} oa_value;

typedef struct {
  const char *name;
  oa_value value;
} oa_field;

struct oa_table {
  oa_value *items; // may hold nils
  oa_field *fields;
  int item_count, field_count;
};

static inline oa_value oa_nil(void) { return (oa_value){.type = OA_NIL, .integer = 0}; }
static inline oa_value oa_of(oa_matrix *m) { return m ? (oa_value){.type = OA_MATRIX, .matrix = m} : oa_nil(); }
static inline oa_value oa_number(double number) { return (oa_value){.type = OA_NUMBER, .number = number}; }
static inline oa_value oa_integer(int64_t integer) {
  return (oa_value){.type = OA_INTEGER, .number = (double)integer, .integer = integer};
}
static inline oa_value oa_string(const char *text, size_t length) {
  return (oa_value){.type = OA_STRING, .text = text, .length = length};
}

static inline bool oa_is_number(oa_value value) { return value.type == OA_INTEGER || value.type == OA_NUMBER; }
static inline oa_matrix *oa_matrix_in(oa_value value) { return value.type == OA_MATRIX ? value.matrix : NULL; }

// A table of nils and nameless fields.
oa_value oa_new_table(oa_context *ctx, int item_count, int field_count);
oa_value oa_array_of(oa_context *ctx, oa_matrices matrices);
oa_value oa_fields_of(oa_context *ctx, const oa_field *fields, int count);
// A result such as OA_FIELDS(ctx, {"out", oa_of(out)}, {"mask", oa_of(mask)}).
#define OA_FIELDS(ctx, ...) oa_fields_of(ctx, (oa_field[]){__VA_ARGS__}, OA_COUNT(((oa_field[]){__VA_ARGS__})))
// Nil if the value is no table, or has no such field.
oa_value oa_field_named(oa_value table, const char *name);

// `oa_fail` for a function that returns a value.
#define OA_REFUSE(ctx, ...) (oa_fail(ctx, __VA_ARGS__), oa_nil())

typedef struct {
  char text[sizeof(oa_shape_string) + 32];
} oa_description;

oa_description oa_describe(oa_value value);
// "nil", "2.5" or "an f32 matrix [2, 3]", valid until the end of the statement.
#define OA_DESCRIBE(value) (oa_describe(value).text)

// Whether the value is an integer, or a float that equals one.
bool oa_whole_number(oa_value value, int64_t *integer);
// The same, or an error that names `what`.
bool oa_expect_integer(oa_context *ctx, oa_value value, const char *what, int64_t *integer);
// The number as `cast` would leave it in `dtype`.
oa_value oa_convert(oa_value number, oa_dtype dtype);
// The same, except that an integer dtype refuses what it cannot hold. A bool also takes true and false.
oa_value oa_adopt(oa_context *ctx, oa_value number, oa_dtype dtype);
// Adopts a number, and leaves a matrix as it is.
static inline oa_value oa_adopt_operand(oa_context *ctx, oa_value operand, oa_dtype dtype) {
  return operand.type == OA_MATRIX ? operand : oa_adopt(ctx, operand, dtype);
}

oa_value oa_read_element(const void *elements, int64_t index, oa_dtype dtype);
// Converts as `cast` does.
void oa_write_element(void *elements, int64_t index, oa_dtype dtype, oa_value number);

#endif
