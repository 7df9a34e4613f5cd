// The Vulkan backend. It loads nothing until a Vulkan device is listed or opened.
#ifndef OA_GPU_BACKEND_H
#define OA_GPU_BACKEND_H

#include "core/device.h"

extern const oa_backend oa_vulkan_backend;

#endif
