#include "core/files/npz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zip.h>

#include "core/files/npy.h"

#define SUFFIX ".npy"

enum { SUFFIX_LENGTH = sizeof SUFFIX - 1, LONGEST_NAME = UINT16_MAX - SUFFIX_LENGTH, MOST_ARRAYS = 1000000 };

// Reading

static zip_t *open_bytes(const oa_source *source, zip_error_t *error) {
  zip_source_t *bytes = zip_source_buffer_create(source->bytes, source->size, 0, error);
  zip_t *zip = bytes ? zip_open_from_source(bytes, ZIP_RDONLY, error) : NULL;
  if (!zip) zip_source_free(bytes);
  return zip;
}

static zip_t *open_file(const oa_source *source, zip_error_t *error) {
  int code = 0, descriptor = fcntl(source->descriptor, F_DUPFD_CLOEXEC, 0); // libzip takes it over
  zip_t *zip = zip_fdopen(descriptor, 0, &code);
  if (!zip && descriptor >= 0) close(descriptor);
  zip_error_init_with_code(error, code);
  return zip;
}

// Checks what a member claims, and takes its packed size from `room`, so that members cannot share their bytes.
static bool check_member(oa_context *ctx, const char *file, const zip_stat_t *member, uint64_t *room) {
  size_t length = strlen(member->name);
  bool is_array = length >= SUFFIX_LENGTH && strcmp(member->name + length - SUFFIX_LENGTH, SUFFIX) == 0;
  bool is_pytorch = strstr(member->name, "data.pkl");
  return OA_CHECK(ctx, is_array, "%s is a ZIP archive but no .npz file: it holds \"%.80s\"%s", file, member->name,
                  is_pytorch ? ", a pickle as torch.save writes; convert it to safetensors" : "") &&
         OA_CHECK(ctx,
                  !__builtin_sub_overflow(*room, member->comp_size, room) &&
                      member->size / OA_BEST_DEFLATE_RATIO <= member->comp_size,
                  "%s is damaged: it is too small for the %" PRIu64 " bytes of \"%.80s\"", file, member->size,
                  member->name);
}

// Reading on to the end has libzip verify the checksum.
static bool unpack(oa_context *ctx, zip_t *zip, const zip_stat_t *member, const char *name, void *bytes) {
  zip_file_t *stream = zip_fopen_index(zip, member->index, 0);
  if (!OA_CHECK(ctx, stream, "cannot read %s: %s", name, zip_strerror(zip))) return false;
  if (zip_fread(stream, bytes, member->size) != (zip_int64_t)member->size || zip_fread(stream, &(char){0}, 1) != 0) {
    bool is_explained = zip_error_code_zip(zip_file_get_error(stream)) != ZIP_ER_OK;
    oa_fail(ctx, "%s is damaged: %s", name, is_explained ? zip_file_strerror(stream) : "it has the wrong size");
  }
  zip_fclose(stream);
  return !oa_failed(ctx);
}

static oa_matrix *read_member(oa_context *ctx, zip_t *zip, const zip_stat_t *member, const char *file) {
  char name[sizeof ctx->message];
  snprintf(name, sizeof name, "\"%.80s\" in %s", member->name, file);
  oa_frame enclosing = oa_enter(ctx, ctx->frame.op); // so that one unpacked member at most is alive
  oa_matrix *unpacked = oa_new_on_host(ctx, OA_U8, OA_SHAPE((int64_t)member->size)), *m = NULL;
  if (unpacked && unpack(ctx, zip, member, name, oa_data(unpacked))) {
    oa_source source = oa_source_of_bytes(oa_data(unpacked), member->size);
    source.name = name;
    m = oa_retain(oa_matrix_in(oa_read_npy(ctx, &source).matrices));
  }
  oa_leave(ctx, enclosing);
  oa_matrix *result = oa_alias(ctx, m);
  oa_release(ctx, m);
  return result;
}

static oa_value read_members(oa_context *ctx, zip_t *zip, const oa_source *source) {
  const char *file = source->name;
  int64_t count = zip_get_num_entries(zip, 0);
  if (count > MOST_ARRAYS)
    return OA_REFUSE(ctx, "%s has %" PRId64 " arrays; the limit is %d", file, count, MOST_ARRAYS);
  oa_value matrices = oa_new_table(ctx, 0, (int)count);
  uint64_t room = source->size;
  for (int i = 0; !oa_failed(ctx) && i < count; i++) {
    zip_stat_t member;
    if (!OA_CHECK(ctx, zip_stat_index(zip, i, 0, &member) == 0, "%s is damaged: %s", file, zip_strerror(zip)) ||
        !check_member(ctx, file, &member, &room) ||
        !OA_CHECK(ctx, zip_name_locate(zip, member.name, 0) == i, "%s holds \"%.80s\" twice", file, member.name)) {
      break;
    }
    size_t length = strlen(member.name) - SUFFIX_LENGTH;
    char *name = oa_scratch(ctx, length + 1, 1);
    if (name) snprintf(name, length + 1, "%s", member.name);
    matrices.table->fields[i] = (oa_field){name, oa_of(read_member(ctx, zip, &member, file))};
  }
  return matrices;
}

oa_archive oa_read_npz(oa_context *ctx, const oa_source *source) {
  zip_error_t error;
  zip_error_init(&error);
  zip_t *zip = source->bytes ? open_bytes(source, &error) : open_file(source, &error);
  if (!zip) oa_fail(ctx, "%s is truncated or damaged: %s", source->name, zip_error_strerror(&error));
  zip_error_fini(&error);
  if (!zip) return oa_no_archive();
  oa_archive archive = {read_members(ctx, zip, source), oa_new_table(ctx, 0, 0)};
  zip_discard(zip);
  return oa_failed(ctx) ? oa_no_archive() : archive;
}

// Writing

static void add_member(oa_context *ctx, zip_t *zip, const oa_field *field) {
  enum { FIRST_DOS_DATE = 1 << 5 | 1 }; // 1 January 1980, as NumPy writes
  oa_sink npy = {.path = NULL};
  oa_write_npy(ctx, &npy, field->value.matrix);
  size_t name_size = strlen(field->name) + sizeof SUFFIX;
  if (strlen(field->name) > LONGEST_NAME) { // libzip would cut it short
    oa_fail(ctx, "the name \"%.80s\" is beyond the limit of %d bytes", field->name, LONGEST_NAME);
  }
  char *name = oa_scratch(ctx, name_size, 1);
  if (!name) return;
  snprintf(name, name_size, "%s" SUFFIX, field->name);
  zip_source_t *contents = zip_source_buffer(zip, npy.bytes, npy.size, 0);
  zip_int64_t index = contents ? zip_file_add(zip, name, contents, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0) zip_source_free(contents);
  if (index < 0 || zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_dostime(zip, index, 0, FIRST_DOS_DATE, 0) != 0) {
    oa_fail(ctx, "cannot store \"%.80s\", whose name must be UTF-8: %s", field->name, zip_strerror(zip));
  }
}

static void copy_to_sink(oa_context *ctx, zip_source_t *packed, oa_sink *sink) {
  enum { CHUNK = 1 << 20 };
  zip_stat_t status;
  char *chunk = oa_scratch(ctx, CHUNK, 1);
  if (!chunk) return;
  if (zip_source_stat(packed, &status) != 0 || zip_source_open(packed) != 0) {
    oa_fail_memory(ctx, CHUNK, "cpu");
    return;
  }
  oa_sink_begin(ctx, sink, status.size);
  while (!oa_failed(ctx) && sink->size < status.size) {
    zip_int64_t count = zip_source_read(packed, chunk, CHUNK);
    if (count <= 0) oa_fail_memory(ctx, CHUNK, "cpu");
    oa_sink_write(ctx, sink, chunk, count);
  }
  oa_sink_finish(ctx, sink);
  zip_source_close(packed);
}

// The archive is put together in memory, since only the sink replaces a file safely.
void oa_write_npz(oa_context *ctx, oa_sink *sink, oa_value matrices) {
  oa_table *ordered = oa_order_matrices(ctx, matrices, oa_compare_names);
  if (!ordered || !OA_CHECK(ctx, ordered->field_count > 0, "an .npz file needs at least one matrix")) return;
  zip_source_t *packed = zip_source_buffer_create(NULL, 0, 0, NULL);
  zip_t *zip = packed ? zip_open_from_source(packed, ZIP_TRUNCATE, NULL) : NULL;
  if (zip) {
    zip_source_keep(packed);
    for (int i = 0; i < ordered->field_count; i++) add_member(ctx, zip, &ordered->fields[i]);
    if (oa_failed(ctx) || !OA_CHECK(ctx, zip_close(zip) == 0, "cannot pack the matrices: %s", zip_strerror(zip))) {
      zip_discard(zip);
    }
    copy_to_sink(ctx, packed, sink);
  } else {
    oa_fail_memory(ctx, sizeof(void *), "cpu");
  }
  zip_source_free(packed);
}
