// The interface that a backend implements. Backends see kernels (core/kernels/), never operators.
#ifndef OA_DEVICE_H
#define OA_DEVICE_H

#include "core/kernels/kernels.h"
#include "core/storage.h"

typedef struct {
  char name[24];
  char description[296];
} oa_device_info;

// The device that a backend's bare name stands for.
enum { OA_PREFERRED_DEVICE = -1 };

// Functions that take the context report errors through it.
struct oa_backend {
  const char *name;
  // Fills in at most `capacity` entries and returns their number.
  int (*list)(oa_context *ctx, oa_device_info *infos, int capacity);
  oa_device *(*open)(oa_context *ctx, int index); // or OA_PREFERRED_DEVICE
  void (*close)(oa_device *device);
  void *(*allocate)(oa_device *device, size_t bytes);
  void (*free)(oa_device *device, void *memory, size_t bytes);
  void (*trim)(oa_device *device); // optional: frees the working memory that no kernel is using
  // In order with launches. `upload` has read the bytes when it returns; `download` waits.
  void (*upload)(oa_context *ctx, oa_storage *storage, size_t offset, const void *bytes, size_t size);
  void (*download)(oa_context *ctx, const oa_storage *storage, size_t offset, void *bytes, size_t size);
  void (*launch)(oa_context *ctx, oa_device *device, const oa_launch *launch);
  void (*sync)(oa_context *ctx, oa_device *device);
};

// The first member of each backend's own device structure.
struct oa_device {
  const oa_backend *backend; // what to call; it may be a guard (forks.h) in front of `driver`
  const oa_backend *driver;  // the backend that opened the device
  unsigned fork_depth;       // of the process that did so
  oa_context *ctx;
  int index;
  bool preferred;
  char name[24];
  size_t largest_allocation; // in bytes
  bool has_64_bit_dtypes;
  bool multiplies_halves; // whether the gemm kernel takes f16 and bf16 operands
  bool times_launches;    // whether it adds a launch's seconds to a profile itself, by the next wait
  oa_storage_pool pool;
  oa_device *next;
};

int oa_devices_list(oa_context *ctx, oa_device_info *infos, int capacity);
// Finds "cpu", "vulkan" or "vulkan:N", and starts it on first use.
oa_device *oa_device_open(oa_context *ctx, const char *name);
void oa_devices_sync(oa_context *ctx);
void oa_devices_close(oa_context *ctx);
// Bytes in live matrices, over all devices.
size_t oa_live_bytes(const oa_context *ctx);

// Copies between two dense matrices, one of which is on the CPU.
void oa_transfer(oa_context *ctx, const oa_matrix *out, const oa_matrix *source);
// Runs or queues a kernel on the device of its first output, unless that output is empty.
void oa_run(oa_context *ctx, oa_kernel kernel, oa_matrices outputs, oa_matrices inputs, oa_params params);

// The same two for work that was checked earlier. They go to the device even if there is an observer.
void oa_transfer_now(oa_context *ctx, const oa_matrix *out, const oa_matrix *source);
void oa_launch_now(oa_context *ctx, oa_device *device, const oa_launch *launch);

#endif
