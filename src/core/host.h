// What a host may lend to a context or impose on it. Every member may be left zero.
#ifndef OA_CORE_HOST_H
#define OA_CORE_HOST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct oa_context oa_context;

typedef struct {
  void *data; // the first argument of each function
  // For matrices, graphs and working memory. They must not change while any of that is in use.
  void *(*allocate)(void *data, size_t bytes, size_t alignment);
  void (*free)(void *data, void *memory, size_t bytes);
  // Bytes over all devices, caches included. A host may charge its own to `memory_used`.
  size_t memory_limit, memory_used;
  // Replaces the pool: calls `task` once for each index in [0, count), on any threads, and returns when all are done.
  // `count` is at most the context's number of threads.
  void (*parallel_for)(void *data, int count, void (*task)(void *job, int index), void *job);
  // Asked before each chunk of a kernel, on any device, and within long chunks. The calls come one at a time, from any
  // thread that computes. A reason fails the op with OA_STOPPED. A write in place is never left half done.
  const char *(*should_stop)(void *data);
  bool cpu_only; // no other device is listed or opened
} oa_host;

// Counts bytes against the limit, emptying the caches if that makes room, and says whether they fit.
bool oa_host_charge(oa_context *ctx, size_t bytes);
void oa_host_refund(oa_context *ctx, size_t bytes);

// Memory from the host's allocator that is not counted. NULL, without an error, when it runs out.
void *oa_host_allocate(oa_context *ctx, size_t bytes, size_t alignment);
void oa_host_free(oa_context *ctx, void *memory, size_t bytes);

// Both at once, with an error.
void *oa_take_memory(oa_context *ctx, size_t bytes, size_t alignment);
void oa_return_memory(oa_context *ctx, void *memory, size_t bytes);

#endif
