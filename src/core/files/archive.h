// What a file of matrices holds, whatever its format.
#ifndef OA_ARCHIVE_H
#define OA_ARCHIVE_H

#include "core/value.h"

typedef struct {
  oa_value matrices; // a table of matrices by name; of an .npy file, the matrix itself
  oa_value metadata; // a table by name, or nil
} oa_archive;

static inline oa_archive oa_no_archive(void) { return (oa_archive){oa_nil(), oa_nil()}; }

#endif
