// Reading an image, in whichever format its first bytes announce, the way up that a viewer shows it.
#ifndef OA_IMAGE_H
#define OA_IMAGE_H

#include "formats/source.h"

// Dense [C, H, W] on the CPU, with 1 to 4 channels: u8, or i32 for 16 bits a sample.
oa_matrix *oa_read_image(oa_context *ctx, const oa_source *source);

#endif
