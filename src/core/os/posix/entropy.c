#include "core/os/entropy.h"

#include <sys/random.h>

bool oa_os_entropy(void *bytes, size_t size) { return getentropy(bytes, size) == 0; }
