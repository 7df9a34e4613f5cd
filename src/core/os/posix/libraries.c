#include "core/os/libraries.h"

#include <dlfcn.h>

void *oa_os_load_library(const char *name, bool is_global) {
  return dlopen(name, RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
}

void *oa_os_find_symbol(void *library, const char *name) { return dlsym(library, name); }
const char *oa_os_library_problem(void) { return dlerror(); }
