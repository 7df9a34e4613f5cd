// A pool whose workers start on first use, spin briefly between jobs and then sleep. It leaves out as many of them
// as find no core free.
#ifndef OA_THREADS_H
#define OA_THREADS_H

#include <stdint.h>

typedef struct oa_threads oa_threads;

// `thread` is in [0, the pool's count); 0 is the caller.
typedef void oa_chunk_function(void *job, int64_t chunk, int thread);

// `count` includes the caller. NULL when memory runs out.
oa_threads *oa_threads_new(int count);
void oa_threads_free(oa_threads *pool);
// Calls `function` once for each chunk in [0, chunks) and returns when all are done.
void oa_threads_run(oa_threads *pool, uint32_t chunks, oa_chunk_function *function, void *job);

#endif
