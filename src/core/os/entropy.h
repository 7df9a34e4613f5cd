// Random bytes from the system, for seeds and the names of temporary files.
#ifndef OA_OS_ENTROPY_H
#define OA_OS_ENTROPY_H

#include <stdbool.h>
#include <stddef.h>

// Fills at most 256 bytes, differently in every process. False leaves the reason in errno.
bool oa_os_entropy(void *bytes, size_t size);

#endif
