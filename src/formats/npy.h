// NumPy's format for one array: a signature, a version, a Python dictionary that describes the array, and its elements.
#ifndef OA_NPY_H
#define OA_NPY_H

#include "formats/archive.h"
#include "formats/elements.h"

#define OA_NPY_SIGNATURE "\x93NUMPY"

typedef struct {
  oa_stored_type type;
  oa_shape shape; // a scalar has [1]
  bool is_column_major;
  int64_t data_start;
} oa_npy_header;

// Also checks that the source holds the elements, and nothing after them.
bool oa_read_npy_header(oa_context *ctx, const oa_source *source, oa_npy_header *header);
// The archive is one matrix, on the CPU, without metadata.
oa_archive oa_read_npy(oa_context *ctx, const oa_source *source);

typedef struct {
  char bytes[256];
  size_t size; // the same for every shape of one axis
} oa_npy_prefix;

// All that comes before the elements. `type` is NumPy's code without a byte order, such as "f4".
oa_npy_prefix oa_format_npy_prefix(const char *type, oa_shape shape);
// The same for a matrix, or an error if NumPy lacks its dtype.
bool oa_npy_prefix_of(oa_context *ctx, const oa_matrix *m, oa_npy_prefix *prefix);
// Begins and finishes the sink.
void oa_write_npy(oa_context *ctx, oa_sink *sink, oa_matrix *m);

#endif
