// The targets for file formats.
#include <endian.h>
#include <zlib.h>

#include "formats/csv/csv.h"
#include "formats/idx.h"
#include "formats/images/image.h"
#include "formats/images/png.h"
#include "formats/load.h"
#include "formats/onnx/onnx.h"
#include "formats/tokens.h"
#include "fuzz.h"

#define TEXT(literal) oa_string(literal, sizeof(literal) - 1)
#define BOOLEAN(truth) ((oa_value){.type = OA_BOOLEAN, .boolean = (truth)})
#define ARRAY(...)                                                                                                     \
  ((oa_value){                                                                                                         \
      .type = OA_TABLE,                                                                                                \
      .table = &(oa_table){.items = (oa_value[]){__VA_ARGS__}, .item_count = OA_COUNT(((oa_value[]){__VA_ARGS__}))}})

static oa_source source_of(fuzz_input input) { return oa_source_of_bytes((const char *)input.bytes, input.size); }

void fuzz_load(oa_context *ctx, fuzz_input input) {
  oa_source source = source_of(input);
  oa_archive archive = oa_read_any(ctx, &source);
  inspect(ctx, archive.matrices);
  inspect(ctx, archive.metadata);
}

// What could be read must also be written.
void fuzz_onnx(oa_context *ctx, fuzz_input input) {
  oa_source source = source_of(input);
  oa_value model = oa_read_onnx(ctx, &source);
  inspect(ctx, model);
  if (!oa_failed(ctx)) oa_write_onnx(ctx, &(oa_sink){.path = NULL}, model);
}

void fuzz_idx(oa_context *ctx, fuzz_input input) {
  oa_source source = source_of(input);
  inspect(ctx, oa_of(oa_read_idx(ctx, &source)));
}

// The first three bytes each choose an option, or none.
void fuzz_csv(oa_context *ctx, fuzz_input input) {
  const oa_field choices[] = {
      {"labels", oa_nil()},
      {"labels", BOOLEAN(true)},
      {"labels", ARRAY(oa_integer(1), TEXT("a"))},
      {"labels", OA_FIELDS(ctx, {"a", ARRAY(TEXT("y"), TEXT("x"))})},
      {"missing", oa_number(0)},
      {"columns", ARRAY(TEXT("a"), oa_integer(0))},
      {"drop", ARRAY(oa_integer(1))},
      {"header", BOOLEAN(true)},
      {"header", BOOLEAN(false)},
      {"skip", oa_integer(1)},
      {"delimiter", TEXT(" ")},
      {"decimal", TEXT(",")},
      {"dtype", TEXT("f64")},
      {"encoding", TEXT("UTF-16")},
      {"encoding", TEXT("Windows-1252")},
  };
  oa_field options[3];
  for (int i = 0; i < OA_COUNT(options); i++) options[i] = choices[choose(&input, OA_COUNT(choices))];
  oa_source source = source_of(input);
  oa_csv csv = oa_read_csv(ctx, &source, oa_fields_of(ctx, options, OA_COUNT(options)));
  inspect(ctx, ARRAY(csv.matrix, csv.names, csv.classes));
}

// Or hardly any change to a PNG file would get past libpng. A chunk is a length, a type, its data and their checksum.
static void mend_png_checksums(uint8_t *bytes, size_t size) {
  enum { FIRST_CHUNK = 8, WORD = 4 };
  uint32_t length;
  for (size_t at = FIRST_CHUNK; at + WORD <= size; at += length + 3 * WORD) {
    memcpy(&length, bytes + at, WORD);
    length = be32toh(length);
    if (at + length + 3 * WORD > size) return;
    uint32_t checksum = htobe32(crc32_z(0, bytes + at + WORD, WORD + length));
    memcpy(bytes + at + 2 * WORD + length, &checksum, WORD);
  }
}

void fuzz_image(oa_context *ctx, fuzz_input input) {
  uint8_t *copy = oa_scratch(ctx, input.size, 1);
  if (!copy) return;
  input.bytes = memcpy(copy, input.bytes, input.size);
  if (input.size > 0 && *copy == (uint8_t)*OA_PNG_SIGNATURE) mend_png_checksums(copy, input.size);
  oa_source source = source_of(input);
  inspect(ctx, oa_of(oa_read_image(ctx, &source)));
}

// The first four bytes choose the type, the offset and the window.
void fuzz_tokens(oa_context *ctx, fuzz_input input) {
  const char *types[] = {NULL, "u8", "u16", "i32"}, *type = types[choose(&input, OA_COUNT(types))];
  int offset = choose(&input, 8), start = choose(&input, 256) - 1, length = choose(&input, 256) - 1;
  oa_source source = source_of(input);
  oa_matrix *bytes = oa_open_tokens(ctx, &source, type, offset);
  if (bytes) inspect(ctx, oa_of(oa_read_tokens(ctx, bytes, ARRAY(oa_integer(start)).table, length)));
}
