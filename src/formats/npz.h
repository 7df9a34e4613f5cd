// NumPy's format for several arrays: a ZIP archive with a member NAME.npy for each, by way of libzip.
#ifndef OA_NPZ_H
#define OA_NPZ_H

#include "formats/archive.h"
#include "formats/sink.h"
#include "formats/source.h"

// The matrices are on the CPU and never mapped, and the metadata are empty.
oa_archive oa_read_npz(oa_context *ctx, const oa_source *source);
// Without compression; equal matrices give equal bytes. Begins and finishes the sink.
void oa_write_npz(oa_context *ctx, oa_sink *sink, oa_value matrices);

#endif
