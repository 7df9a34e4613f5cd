#include "formats/npz.h"

#include <stdio.h>
#include <zip.h>
#include <zlib.h>

#include "formats/json.h"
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
  zip_source_t *bytes = zip_source_function_create(answer, state, error);
  zip_t *zip = bytes ? zip_open_from_source(bytes, flags, error) : NULL;
  if (!zip) zip_source_free(bytes);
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
    int64_t position = zip_source_seek_compute_offset(r->position, r->source->size, data, length, &r->error);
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
  case ZIP_SOURCE_ERROR: return zip_error_to_data(&r->error, data, length);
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
  reader r = {.ctx = ctx, .source = source};
  zip_t *zip = open_zip(answer_for_source, &r, ZIP_RDONLY, &error);
  if (!zip) oa_fail(ctx, "%s is truncated or damaged: %s", source->name, zip_error_strerror(&error));
  zip_error_fini(&error);
  if (!zip) return oa_no_archive();
  oa_archive archive = {read_members(ctx, zip, source), oa_new_table(ctx, 0, 0)};
  zip_discard(zip);
  return oa_failed(ctx) ? oa_no_archive() : archive;
}

// Writing. libzip would put the archive together in memory, so the members are stored here, one at a time: each is a
// header and an .npy file, and a directory at the end repeats the headers with their places.

typedef struct {
  const char *name;
  uint64_t offset, size;
  uint32_t crc;
} member_entry;

// Little-endian fields, which are gathered to be written at once.
typedef struct {
  char bytes[128];
  size_t size;
} record;

static void put(record *r, uint64_t value, size_t size) {
  memcpy(r->bytes + r->size, &value, size);
  r->size += size;
}

// In a wide archive, which is ZIP64, all ones stand for a value that follows in 8 bytes.
static void put_narrow(record *r, uint64_t value, size_t size, bool is_wide) {
  put(r, is_wide ? UINT64_MAX : value, size);
}

enum { PLAIN_VERSION = 20, WIDE_VERSION = 45 };

static void write_header(oa_context *ctx, oa_sink *sink, const member_entry *member, bool is_wide, bool in_directory) {
  enum { UTF8_NAME = 1 << 11, FIRST_DOS_DATE = 1 << 5 | 1 }; // 1 January 1980, as NumPy writes
  record wide = {0}, r = {0};
  if (is_wide) {
    put(&wide, 1, 2); // the tag of ZIP64's values, and their size
    put(&wide, in_directory ? 24 : 16, 2);
    put(&wide, member->size, 8);
    put(&wide, member->size, 8);
    if (in_directory) put(&wide, member->offset, 8);
  }
  put(&r, in_directory ? 0x02014B50 : 0x04034B50, 4);
  if (in_directory) put(&r, WIDE_VERSION, 2); // the writer's
  put(&r, is_wide ? WIDE_VERSION : PLAIN_VERSION, 2);
  put(&r, UTF8_NAME, 2);
  put(&r, 0, 4); // no compression, and midnight
  put(&r, FIRST_DOS_DATE, 2);
  put(&r, member->crc, 4);
  put_narrow(&r, member->size, 4, is_wide); // packed
  put_narrow(&r, member->size, 4, is_wide);
  put(&r, strlen(member->name) + SUFFIX_LENGTH, 2);
  put(&r, wide.size, 2);
  if (in_directory) {
    r.size += 10; // no comment, the first disk, and no attributes
    put_narrow(&r, member->offset, 4, is_wide);
  }
  oa_sink_write(ctx, sink, r.bytes, r.size);
  oa_sink_write(ctx, sink, member->name, strlen(member->name));
  oa_sink_write(ctx, sink, SUFFIX, SUFFIX_LENGTH);
  oa_sink_write(ctx, sink, wide.bytes, wide.size);
}

static void write_end(oa_context *ctx, oa_sink *sink, uint64_t count, uint64_t directory_start, bool is_wide) {
  uint64_t end = sink->size, directory_size = end - directory_start;
  record r = {0};
  if (is_wide) {
    put(&r, 0x06064B50, 4);
    put(&r, 44, 8); // the size of what follows in this record
    put(&r, WIDE_VERSION << 16 | WIDE_VERSION, 4);
    put(&r, 0, 8);     // the numbers of two disks
    put(&r, count, 8); // on this disk
    put(&r, count, 8);
    put(&r, directory_size, 8);
    put(&r, directory_start, 8);
    put(&r, 0x07064B50, 8); // where that record is: on disk 0, at `end`, of one disk in all
    put(&r, end, 8);
    put(&r, 1, 4);
  }
  put(&r, 0x06054B50, 8); // and the numbers of two disks
  put_narrow(&r, count, 2, is_wide);
  put_narrow(&r, count, 2, is_wide);
  put_narrow(&r, directory_size, 4, is_wide);
  put_narrow(&r, directory_start, 4, is_wide);
  put(&r, 0, 2); // no comment
  oa_sink_write(ctx, sink, r.bytes, r.size);
}

static member_entry write_member(oa_context *ctx, oa_sink *sink, const oa_field *field, bool is_wide) {
  member_entry member = {.name = field->name, .offset = sink->size};
  oa_frame enclosing = oa_enter(ctx, ctx->frame.op); // so that one copy at most is alive
  size_t size = oa_bytes(field->value.matrix);
  const void *elements = oa_host_elements(ctx, field->value.matrix);
  oa_npy_prefix prefix;
  if (!oa_failed(ctx) && oa_npy_prefix_of(ctx, field->value.matrix, &prefix)) {
    member.size = prefix.size + size;
    member.crc = (uint32_t)crc32_z(0, (const Bytef *)prefix.bytes, prefix.size);
    if (size > 0) member.crc = (uint32_t)crc32_z(member.crc, elements, size);
    write_header(ctx, sink, &member, is_wide, false);
    oa_sink_write(ctx, sink, prefix.bytes, prefix.size);
    oa_sink_write(ctx, sink, elements, size);
  }
  oa_leave(ctx, enclosing);
  return member;
}

void oa_write_npz(oa_context *ctx, oa_sink *sink, oa_value matrices) {
  oa_table *ordered = oa_order_matrices(ctx, matrices, oa_compare_names);
  int count = ordered ? ordered->field_count : 0;
  if (!OA_CHECK(ctx, count > 0, "an .npz file needs at least one matrix") ||
      !OA_CHECK(ctx, count <= MOST_ARRAYS, "an .npz file holds %d arrays at most, got %d", MOST_ARRAYS, count)) {
    return;
  }
  size_t most_bytes = 0;
  for (int i = 0; i < count && !oa_failed(ctx); i++) {
    const char *name = ordered->fields[i].name;
    size_t length = strlen(name);
    if (length > LONGEST_NAME) oa_fail(ctx, "the name \"%.80s\" is beyond the limit of %d bytes", name, LONGEST_NAME);
    oa_json_encode(ctx, oa_string(name, length)); // which refuses all but UTF-8
    most_bytes += 2 * (sizeof(record) + length) + sizeof(oa_npy_prefix) + oa_bytes(ordered->fields[i].value.matrix);
  }
  bool is_wide = most_bytes >= INT32_MAX || count >= UINT16_MAX;
  member_entry *members = oa_scratch(ctx, count, sizeof *members);
  if (!members) return;

  oa_sink_begin(ctx, sink, most_bytes);
  for (int i = 0; i < count; i++) members[i] = write_member(ctx, sink, &ordered->fields[i], is_wide);
  uint64_t directory_start = sink->size;
  for (int i = 0; i < count; i++) write_header(ctx, sink, &members[i], is_wide, true);
  write_end(ctx, sink, count, directory_start, is_wide);
  oa_sink_finish(ctx, sink);
}
