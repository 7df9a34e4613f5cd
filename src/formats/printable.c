#include "formats/printable.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

// The controls C0, DEL and C1, the marks that break or reorder a line, and the two codes that XML forbids.
static bool is_unsafe(int32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
}

size_t oa_make_printable(char *shown, size_t room, const char *text, size_t length, bool keeps_lines) {
  size_t used = 0;
  for (const char *end = text + length; text < end;) {
    int32_t code;
    ptrdiff_t taken = utf8proc_iterate((const uint8_t *)text, end - text, &code);
    bool is_layout = code == '\n' || code == '\t';
    char part[sizeof "\\u{10FFFF}"] = "";
    if (taken < 0) {
      snprintf(part, sizeof part, "\\x%02X", (uint8_t)*text);
    } else if (!is_unsafe(code) || (is_layout && keeps_lines)) {
      memcpy(part, text, taken);
    } else if (is_layout) {
      snprintf(part, sizeof part, "\\%c", code == '\n' ? 'n' : 't');
    } else {
      snprintf(part, sizeof part, "\\u{%X}", (uint16_t)code);
    }
    size_t size = strlen(part);
    if (used + size >= room) break;
    memcpy(shown + used, part, size);
    used += size;
    text += taken < 0 ? 1 : taken;
  }
  shown[used] = '\0';
  return used;
}
