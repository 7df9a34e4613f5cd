// Reading a file of matrices in whichever format its first bytes announce. Its name does not matter.
#ifndef OA_LOAD_H
#define OA_LOAD_H

#include "formats/archive.h"
#include "formats/source.h"

oa_archive oa_read_any(oa_context *ctx, const oa_source *source);

#endif
