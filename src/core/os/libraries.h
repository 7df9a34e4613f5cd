// Shared libraries that are loaded on first use, and stay until the process ends.
#ifndef OA_OS_LIBRARIES_H
#define OA_OS_LIBRARIES_H

#include <stdbool.h>

// A bare name is sought where the system keeps libraries. In a path, a leading "$ORIGIN/" is the folder of the binary
// or library that holds this code. `is_global` offers its symbols to the libraries that are loaded after it.
void *oa_os_load_library(const char *name, bool is_global);
void *oa_os_find_symbol(void *library, const char *name);

// Why one of those has just given NULL on this thread. If a file is missing, it names that one and no other.
const char *oa_os_library_problem(void);

#endif
