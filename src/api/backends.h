// The backends of this build. The core knows none of them by name.
#ifndef OA_API_BACKENDS_H
#define OA_API_BACKENDS_H

#include "core/device.h"

// For `oa_context_new`.
extern const oa_backend *const oa_backends[];

#endif
