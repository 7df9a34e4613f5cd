// libzip, loaded on first use. It brings OpenSSL with it, which would cost every process 1.4 MB of memory.
#ifndef OA_FORMATS_LIBZIP_H
#define OA_FORMATS_LIBZIP_H

#include <zip.h>

#include "core/context.h"

// clang-format off
#define OA_ZIP_FUNCTIONS(X) \
  X(close) X(discard) X(error_code_zip) X(error_fini) X(error_init) \
  X(error_strerror) X(error_to_data) X(fclose) X(file_add) X(file_get_error) \
  X(file_set_dostime) X(file_strerror) X(fopen_index) X(fread) X(get_num_entries) \
  X(name_locate) X(open_from_source) X(set_file_compression) X(source_free) X(source_function) \
  X(source_function_create) X(source_seek_compute_offset) X(stat_index) X(strerror)
// clang-format on

typedef struct {
#define DECLARE(name) __typeof__(zip_##name) *name; // NOLINT(bugprone-macro-parentheses): a declaration
  OA_ZIP_FUNCTIONS(DECLARE)
#undef DECLARE
} oa_zip_functions;

// Usable once `oa_load_libzip` has succeeded.
extern oa_zip_functions oa_zip;

bool oa_load_libzip(oa_context *ctx);

#endif
