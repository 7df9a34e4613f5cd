#include "formats/text.h"

#include <inttypes.h>

#include "core/os/encodings.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { LARGEST_TEXT = INT32_MAX, LONGEST_CHARACTER = 4 };

int64_t oa_count_line_ends(const char *text, size_t length) {
  int64_t count = 0;
  for (const char *end = text + length; (text = memchr(text, '\n', end - text)); text++) count++;
  return count;
}

// In place. Returns the new length.
static size_t tidy(char *text, size_t length) {
  size_t kept = 0, mark = sizeof BYTE_ORDER_MARK - 1;
  text[length] = '\0';
  for (size_t i = strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0; i < length; i++) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text[kept] = '\0';
  return kept;
}

oa_value oa_read_text(oa_context *ctx, const oa_source *source, const char *encoding) {
  const char *input = oa_source_contents(ctx, source, LARGEST_TEXT);
  if (!input) return oa_nil();
  size_t size = source->size, room = size * (strcmp(encoding, "UTF-8") == 0 ? 1 : LONGEST_CHARACTER);
  oa_matrix *buffer = oa_new_on_host(ctx, OA_U8, OA_SHAPE((int64_t)room + 1));
  if (!buffer) return oa_nil();

  if (!*encoding) return OA_REFUSE(ctx, "the encoding is empty"); // which iconv takes for the locale's
  char *text = oa_data(buffer);
  oa_os_conversion done;
  if (!oa_os_to_utf8(encoding, input, size, text, room, &done)) {
    return OA_REFUSE(ctx, "iconv knows no encoding \"%.80s\"", encoding);
  }

  // UTF-16 can pass for UTF-8 but for its zero bytes.
  size_t length = tidy(text, done.written), valid = strlen(text);
  if (done.read == size && valid == length) return oa_string(text, length);
  return OA_REFUSE(ctx,
                   "%s is not %.80s text (byte 0x%02X on line %" PRId64 "); save it as UTF-8, or name its encoding: "
                   "{encoding = \"UTF-16\"}, or \"Windows-1252\" for Latin-1 and Western Windows",
                   source->name, encoding, valid < length ? 0 : (uint8_t)input[done.read],
                   oa_count_line_ends(text, valid) + 1);
}
