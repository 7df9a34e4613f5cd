#include "formats/load.h"

#include "formats/gguf.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/safetensors.h"

static const struct {
  const char *signature;
  oa_archive (*read)(oa_context *ctx, const oa_source *source);
} readers[] = {
    {OA_NPY_SIGNATURE, oa_read_npy},
    {"PK", oa_read_npz},
    {OA_GGUF_SIGNATURE, oa_read_gguf},
};

static const struct {
  const char *signature, *explanation;
} other_files[] = {
    {"version ", "it is a Git LFS pointer; fetch the real file with `git lfs pull`"},
    {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
    {"\x80", "it looks like a Python pickle, which could run code; convert it to safetensors"},
};

static bool starts_with(const char *start, const char *signature) {
  return strncmp(start, signature, strlen(signature)) == 0;
}

oa_archive oa_read_any(oa_context *ctx, const oa_source *source) {
  char start[OA_SAFETENSORS_PREFIX];
  if (!OA_CHECK(ctx, source->size > 0, "%s is empty", source->name) ||
      !oa_source_read(ctx, source, 0, start, sizeof start)) {
    return oa_no_archive();
  }
  // First, because it has no signature: its header's length could spell another format's.
  if (oa_starts_safetensors(start)) return oa_read_safetensors(ctx, source);
  for (int i = 0; i < OA_COUNT(readers); i++) {
    if (starts_with(start, readers[i].signature)) return readers[i].read(ctx, source);
  }
  const char *explanation = "it starts like none of them";
  for (int i = 0; i < OA_COUNT(other_files); i++) {
    if (starts_with(start, other_files[i].signature)) explanation = other_files[i].explanation;
  }
  oa_fail(ctx, "%s is not a safetensors file, nor .npy, .npz or GGUF: %s", source->name, explanation);
  return oa_no_archive();
}
