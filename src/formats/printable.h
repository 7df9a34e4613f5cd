// Text from files and scripts, made safe to show: a terminal obeys the control characters that it is sent.
#ifndef OA_PRINTABLE_H
#define OA_PRINTABLE_H

#include <stdbool.h>
#include <stddef.h>

// The most bytes that one byte of text can become.
enum { OA_PRINTABLE_GROWTH = sizeof "\\u{1B}" - 1 };

// Copies text as valid UTF-8, with controls and stray bytes spelled as in a Lua string: \n, \t, \u{1B}, \xFF. A second
// pass changes nothing. Stops at the last character that fits `room`, ends with a zero byte and returns the length.
size_t oa_make_printable(char *shown, size_t room, const char *text, size_t length, bool keeps_lines);

#endif
