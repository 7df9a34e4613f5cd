// Matrices as the bytes that a file holds, and back.
#ifndef OA_ELEMENTS_H
#define OA_ELEMENTS_H

#include "core/ops/ops.h"
#include "formats/sink.h"
#include "formats/source.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "little-endian elements are copied as they are");

// No stream of gzip, ZIP or PNG inflates by more, which bounds what an honest header can promise.
enum { OA_BEST_DEFLATE_RATIO = 1032 };

// How a file stores elements. Integers that no dtype holds as they are load into one that has room for them.
typedef struct {
  const char *name; // the format's own
  int size;
  oa_dtype dtype;
  bool is_signed, is_big_endian;
} oa_stored_type;

// NULL if none of the `count` types has that name.
const oa_stored_type *oa_find_stored_type(const oa_stored_type *types, int count, const char *name);
// The bytes that a shape of such elements takes, or -1 if that overflows.
int64_t oa_stored_size(const oa_shape *shape, int element_size);

// Turns the stored elements that fill the start of a dense CPU matrix into those of its dtype.
void oa_decode_elements(oa_matrix *m, oa_stored_type type);
// A dense CPU matrix of the elements at `offset`. Those that need no decoding are mapped, if the source maps.
oa_matrix *oa_read_elements(oa_context *ctx, const oa_source *source, int64_t offset, oa_stored_type type,
                            oa_shape shape);

// The packed row-major elements: where they lie if that is on the host, else a copy that belongs to the frame.
const void *oa_host_elements(oa_context *ctx, oa_matrix *m);
void oa_write_elements(oa_context *ctx, oa_sink *sink, oa_matrix *m);

#endif
