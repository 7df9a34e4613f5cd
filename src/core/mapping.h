// Matrices that are windows on a file. Touching a page that the file no longer has would end the process with SIGBUS,
// and a page that was rewritten would change the matrix, so whatever reads elements first asks if the file is the same.
#ifndef OA_MAPPING_H
#define OA_MAPPING_H

#include "core/matrix.h"
#include "core/os/files.h"

// What the windows on one file share.
typedef struct oa_mapped_file oa_mapped_file;

// Notes the state of the open file at `path`. The caller releases the result, which may be NULL.
oa_mapped_file *oa_mapped_file_new(oa_context *ctx, oa_os_file opened, const char *path);
void oa_mapped_file_release(oa_mapped_file *file);

// A dense CPU matrix of the `size` bytes at `offset`. Pages are read on first use, and writes never reach the file.
oa_matrix *oa_map_matrix(oa_context *ctx, oa_mapped_file *file, oa_os_file opened, int64_t offset, int64_t size,
                         oa_dtype dtype, oa_shape shape);

bool oa_check_mapped_storage(oa_context *ctx, const oa_storage *storage);
// Whether the elements may be touched, or an error.
static inline bool oa_check_mapping(oa_context *ctx, const oa_storage *storage) {
  return !ctx->has_mapped || oa_check_mapped_storage(ctx, storage);
}
// Copies a few pages of a CPU storage. If it is mapped, even a file that is truncated at this very moment is only an
// error.
bool oa_copy_mapped(oa_context *ctx, const oa_storage *storage, void *bytes, const void *start, size_t size);

// Whether nothing was written to a file between two looks at it.
bool oa_is_same_contents(const oa_os_status *then, const oa_os_status *now);

#endif
