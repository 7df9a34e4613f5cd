// A host with a BLAS and a Vulkan loader of its own: oa links beside them, and calls neither.
#include "host.h"

#define OWN_FUNCTION(name)                                                                                             \
  void name(void) { fail(__FILE__, __LINE__, "oa called the host's " #name); }

OWN_FUNCTION(cblas_dgemm)
OWN_FUNCTION(cblas_sgemm)
OWN_FUNCTION(blas_memory_alloc)
OWN_FUNCTION(vkCreateInstance)
OWN_FUNCTION(vkGetInstanceProcAddr)
OWN_FUNCTION(volkInitialize)

int main(void) {
  lua_State *L = oa_lua_newstate(NULL, OA_LUA_TRUSTED);
  RUN(L, "local x = oa.ones({ 128, 128 }, 'f64'); assert(x:matmul(x):at(5, 7) == 128); oa.devices()");
  lua_close(L);
  return 0;
}
