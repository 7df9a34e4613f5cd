#include "formats/libzip.h"

#include "core/os/libraries.h"
#include "core/os/threads.h"

oa_zip_functions oa_zip;

static bool is_loaded;

// The build names the file whose header it has used.
static void load(void) {
  void *library = oa_os_load_library(OA_LIBZIP, false);
  is_loaded = library != NULL;
#define FIND(name) is_loaded = is_loaded && (*(void **)&oa_zip.name = oa_os_find_symbol(library, "zip_" #name));
  OA_ZIP_FUNCTIONS(FIND)
}

bool oa_load_libzip(oa_context *ctx) {
  static oa_os_once once;
  oa_os_run_once(&once, load);
  return OA_CHECK(ctx, is_loaded, ".npz files need the library %s, which cannot be loaded", OA_LIBZIP);
}
