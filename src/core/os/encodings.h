// Text in other encodings than UTF-8.
#ifndef OA_OS_ENCODINGS_H
#define OA_OS_ENCODINGS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  size_t read, written; // bytes
} oa_os_conversion;

// Converts up to the first character that is invalid, cut short or too long for the room that is left. It writes no
// terminator. False if the encoding is unknown. Its names are iconv's, among which must be "UTF-8", whose input is
// checked like any other, "UTF-16", which follows a byte-order mark, and "Windows-1252".
bool oa_os_to_utf8(const char *encoding, const char *input, size_t size, char *output, size_t room,
                   oa_os_conversion *done);

#endif
