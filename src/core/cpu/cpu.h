// The CPU backend.
#ifndef OA_CPU_H
#define OA_CPU_H

#include "core/device.h"

enum { OA_MOST_THREADS = 256 };

extern const oa_backend oa_cpu_backend;

int oa_cpu_thread_count(const oa_context *ctx);
void oa_cpu_set_thread_count(oa_context *ctx, int64_t count);

#endif
