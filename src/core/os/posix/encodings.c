#include "core/os/encodings.h"

#include <iconv.h>
#include <stdint.h>

bool oa_os_to_utf8(const char *encoding, const char *input, size_t size, char *output, size_t room,
                   oa_os_conversion *done) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) return false;
  char *next = (char *)input, *end = output; // iconv does not write to its input
  iconv(converter, &next, &size, &end, &room);
  iconv(converter, NULL, NULL, &end, &room); // some encodings hold a letter back, in case an accent follows
  iconv_close(converter);
  *done = (oa_os_conversion){.read = next - input, .written = end - output};
  return true;
}
