#include "formats/npz.h"

#include <stdio.h>

#include "formats/json.h"
#include "formats/libzip.h"
#include "formats/npy.h"

#define SUFFIX ".npy"

enum { SUFFIX_LENGTH = sizeof SUFFIX - 1, LONGEST_NAME = UINT16_MAX - SUFFIX_LENGTH, MOST_ARRAYS = 1000000 };

// libzip reaches all bytes through callbacks, each of which answers a set of commands.

static zip_int64_t answer_size(zip_stat_t *status, uint64_t size) {
  status->size = size;
  status->valid |= ZIP_STAT_SIZE;
  return sizeof *status;
}

// NULL, with the reason in `error`.
static zip_t *open_zip(zip_source_callback answer, void *state, int flags, zip_error_t *error) {
  zip_source_t *bytes = oa_zip.source_function_create(answer, state, error);
  zip_t *zip = bytes ? oa_zip.open_from_source(bytes, flags, error) : NULL;
  if (!zip) oa_zip.source_free(bytes);
  return zip;
}

// Reading

typedef struct {
  oa_context *ctx;
  const oa_source *source;
  int64_t position;
  zip_error_t error;
} reader;

static zip_int64_t answer_for_source(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
  reader *r = state;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
  case ZIP_SOURCE_STAT: return answer_size(data, r->source->size);
  case ZIP_SOURCE_TELL: return r->position;
  case ZIP_SOURCE_SEEK: {
    int64_t position = oa_zip.source_seek_compute_offset(r->position, r->source->size, data, length, &r->error);
    if (position < 0) return -1;
    r->position = position;
    return 0;
  }
  case ZIP_SOURCE_READ: {
    int64_t size = oa_min((int64_t)length, r->source->size - r->position);
    if (!oa_source_read(r->ctx, r->source, r->position, data, size)) return -1;
    r->position += size;
    return size;
  }
  case ZIP_SOURCE_ERROR: return oa_zip.error_to_data(&r->error, data, length);
  default: return 0;
  }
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
  zip_file_t *stream = oa_zip.fopen_index(zip, member->index, 0);
  if (!OA_CHECK(ctx, stream, "cannot read %s: %s", name, oa_zip.strerror(zip))) return false;
  if (oa_zip.fread(stream, bytes, member->size) != (zip_int64_t)member->size ||
      oa_zip.fread(stream, &(char){0}, 1) != 0) {
    bool is_explained = oa_zip.error_code_zip(oa_zip.file_get_error(stream)) != ZIP_ER_OK;
    oa_fail(ctx, "%s is damaged: %s", name, is_explained ? oa_zip.file_strerror(stream) : "it has the wrong size");
  }
  oa_zip.fclose(stream);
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
  int64_t count = oa_zip.get_num_entries(zip, 0);
  if (count > MOST_ARRAYS)
    return OA_REFUSE(ctx, "%s has %" PRId64 " arrays; the limit is %d", file, count, MOST_ARRAYS);
  oa_value matrices = oa_new_table(ctx, 0, (int)count);
  uint64_t room = source->size;
  for (int i = 0; !oa_failed(ctx) && i < count; i++) {
    zip_stat_t member;
    if (!OA_CHECK(ctx, oa_zip.stat_index(zip, i, 0, &member) == 0, "%s is damaged: %s", file, oa_zip.strerror(zip)) ||
        !check_member(ctx, file, &member, &room) ||
        !OA_CHECK(ctx, oa_zip.name_locate(zip, member.name, 0) == i, "%s holds \"%.80s\" twice", file, member.name)) {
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
  if (!oa_load_libzip(ctx)) return oa_no_archive();
  zip_error_t error;
  oa_zip.error_init(&error);
  reader r = {.ctx = ctx, .source = source};
  zip_t *zip = open_zip(answer_for_source, &r, ZIP_RDONLY, &error);
  if (!zip) oa_fail(ctx, "%s is truncated or damaged: %s", source->name, oa_zip.error_strerror(&error));
  oa_zip.error_fini(&error);
  if (!zip) return oa_no_archive();
  oa_archive archive = {read_members(ctx, zip, source), oa_new_table(ctx, 0, 0)};
  oa_zip.discard(zip);
  return oa_failed(ctx) ? oa_no_archive() : archive;
}

// Writing. libzip reads the members one after the other, and goes back to each one's header when it knows the checksum.

// It writes 8 KB at a time, which the system takes far more slowly than large pieces.
enum { GATHERED_BYTES = 1 << 18 };

typedef struct {
  oa_context *ctx;
  oa_sink *sink;
  int64_t position; // in the archive, where the gathered bytes go
  char *gathered;
  size_t gathered_size;
  zip_error_t error;
  // Of the member that is being read:
  oa_frame enclosing; // its frame's, so that one copy at most is alive
  oa_npy_prefix prefix;
  const char *elements;
  size_t taken;
} writer;

typedef struct {
  writer *w;
  oa_matrix *matrix;
  size_t size;
} member;

static void write_out(writer *w, const void *bytes, size_t size) {
  oa_sink_write_at(w->ctx, w->sink, w->position, bytes, size);
  w->position += (int64_t)size;
}

static void flush(writer *w) {
  write_out(w, w->gathered, w->gathered_size);
  w->gathered_size = 0;
}

static zip_int64_t answer_for_sink(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
  writer *w = state;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
  case ZIP_SOURCE_STAT: return answer_size(data, 0);
  case ZIP_SOURCE_TELL_WRITE: return w->position + (int64_t)w->gathered_size;
  case ZIP_SOURCE_COMMIT_WRITE: flush(w); return 0;
  case ZIP_SOURCE_SEEK_WRITE:
    flush(w);
    w->position = oa_zip.source_seek_compute_offset(w->position, w->sink->size, data, length, &w->error);
    return w->position < 0 ? -1 : 0;
  case ZIP_SOURCE_WRITE:
    if (length > GATHERED_BYTES - w->gathered_size) flush(w);
    if (length > GATHERED_BYTES) {
      write_out(w, data, length);
    } else {
      memcpy(w->gathered + w->gathered_size, data, length);
      w->gathered_size += length;
    }
    return oa_failed(w->ctx) ? -1 : (int64_t)length;
  case ZIP_SOURCE_ERROR: return oa_zip.error_to_data(&w->error, data, length);
  default: return 0;
  }
}

static zip_int64_t answer_for_member(void *state, void *data, zip_uint64_t length, zip_source_cmd_t command) {
  const member *m = state;
  writer *w = m->w;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
  case ZIP_SOURCE_STAT: return answer_size(data, m->size);
  case ZIP_SOURCE_OPEN:
    oa_leave(w->ctx, w->enclosing);
    w->enclosing = oa_enter(w->ctx, w->ctx->frame.op);
    w->elements = oa_host_elements(w->ctx, m->matrix);
    oa_npy_prefix_of(w->ctx, m->matrix, &w->prefix);
    w->taken = 0;
    return oa_failed(w->ctx) ? -1 : 0;
  case ZIP_SOURCE_READ: {
    bool in_prefix = w->taken < w->prefix.size;
    int64_t size = oa_min((int64_t)length, (int64_t)((in_prefix ? w->prefix.size : m->size) - w->taken));
    if (size > 0)
      memcpy(data, in_prefix ? w->prefix.bytes + w->taken : w->elements + (w->taken - w->prefix.size), size);
    w->taken += size;
    return size;
  }
  case ZIP_SOURCE_ERROR: return oa_zip.error_to_data(&w->error, data, length);
  default: return 0;
  }
}

// libzip neither writes nor reads a name with a control character other than a tab or a line end.
static void check_name(oa_context *ctx, const char *name) {
  size_t length = strlen(name), plain = 0;
  while (plain < length && ((uint8_t)name[plain] >= ' ' || strchr("\t\n\r", name[plain]))) plain++;
  if (length > LONGEST_NAME) oa_fail(ctx, "the name \"%.80s\" is beyond the limit of %d bytes", name, LONGEST_NAME);
  oa_json_encode(ctx, oa_string(name, length)); // which refuses all but UTF-8
  if (plain < length) oa_fail(ctx, "the name \"%.80s\" has a control character, which .npz files cannot hold", name);
}

static void add_member(zip_t *zip, const char *name, member *m) {
  enum { FIRST_DOS_DATE = 1 << 5 | 1 }; // 1 January 1980, as NumPy writes
  oa_context *ctx = m->w->ctx;
  check_name(ctx, name);
  size_t file_size = strlen(name) + sizeof SUFFIX;
  char *file = oa_scratch(ctx, file_size, 1);
  oa_npy_prefix prefix;
  if (!file || !oa_npy_prefix_of(ctx, m->matrix, &prefix)) return;
  snprintf(file, file_size, "%s" SUFFIX, name);
  m->size = prefix.size + oa_bytes(m->matrix);
  zip_source_t *bytes = oa_zip.source_function(zip, answer_for_member, m);
  zip_int64_t index = bytes ? oa_zip.file_add(zip, file, bytes, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0) oa_zip.source_free(bytes);
  OA_CHECK(ctx,
           index >= 0 && oa_zip.set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0 &&
               oa_zip.file_set_dostime(zip, index, 0, FIRST_DOS_DATE, 0) == 0,
           "cannot add \"%.80s\": %s", name, oa_zip.strerror(zip));
}

void oa_write_npz(oa_context *ctx, oa_sink *sink, oa_value matrices) {
  if (!oa_load_libzip(ctx)) return;
  oa_table *ordered = oa_order_matrices(ctx, matrices, oa_compare_names);
  int count = ordered ? ordered->field_count : 0;
  if (!OA_CHECK(ctx, count > 0, "an .npz file needs at least one matrix") ||
      !OA_CHECK(ctx, count <= MOST_ARRAYS, "an .npz file holds %d arrays at most, got %d", MOST_ARRAYS, count)) {
    return;
  }
  member *members = oa_scratch(ctx, count, sizeof *members);
  writer w = {.ctx = ctx, .sink = sink, .gathered = oa_scratch(ctx, GATHERED_BYTES, 1)};
  zip_t *zip = open_zip(answer_for_sink, &w, ZIP_TRUNCATE, &w.error);
  if (!zip) {
    oa_fail_memory(ctx, sizeof w, "cpu");
    return;
  }
  size_t size = 0;
  for (int i = 0; i < count && !oa_failed(ctx); i++) {
    members[i] = (member){&w, ordered->fields[i].value.matrix, 0};
    add_member(zip, ordered->fields[i].name, &members[i]);
    size += members[i].size;
  }
  oa_sink_begin(ctx, sink, size);
  w.enclosing = oa_enter(ctx, ctx->frame.op);
  if (oa_failed(ctx) || oa_zip.close(zip) != 0) {
    oa_fail(ctx, "cannot write %s: %s", sink->path, oa_zip.strerror(zip));
    oa_zip.discard(zip);
  }
  oa_leave(ctx, w.enclosing);
  oa_sink_finish(ctx, sink);
}
