// The build turns shaders/FOLDER/NAME.comp into the SPIR-V `oa_shader_NAME`.
#ifndef OA_GPU_SHADER_H
#define OA_GPU_SHADER_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *name; // FOLDER/NAME
  const uint32_t *words;
  size_t size;
} oa_gpu_shader;

#endif
