#include "lua/host/heap.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "core/float_mode.h"

// A cycle of Lua's collector frees about as much as stays alive, so that much is worth keeping, and a little more.
enum { GRAIN = 16, SPARE_SLACK = 1 << 20 };

static size_t rounded(size_t bytes) { return (bytes + GRAIN - 1) / GRAIN * GRAIN; }

// NULL for a block that is too large to recycle.
static void **spare_list(oa_lua_heap *heap, size_t bytes) {
  return bytes / GRAIN <= OA_HEAP_CLASSES ? &heap->spare_blocks[bytes / GRAIN - 1] : NULL;
}

static void give_back(oa_lua_heap *heap, void *block, size_t bytes) {
  const oa_options *options = &heap->options;
  if (spare_list(heap, bytes)) heap->made[bytes / GRAIN - 1]--;
  if (options->deallocate) {
    OA_IN_HOSTS_FLOAT_MODE(options->deallocate(options->user, block, bytes));
  } else {
    free(block);
  }
}

static void *take_spare(oa_lua_heap *heap, size_t bytes) {
  void **list = spare_list(heap, bytes), *block = list ? *list : NULL;
  if (!block) return NULL;
  *list = *(void **)block;
  heap->spare -= bytes;
  return block;
}

static void drop_spares(oa_lua_heap *heap) {
  for (size_t bytes = GRAIN; spare_list(heap, bytes); bytes += GRAIN) {
    for (void *block; (block = take_spare(heap, bytes));) give_back(heap, block, bytes);
  }
}

static size_t limit_of(const oa_lua_heap *heap) {
  return heap->options.heap_limit ? heap->options.heap_limit : heap->options.memory_limit;
}

// When an allocation fails, Lua collects but runs no finalizer, so dropped matrices would still fill the heap. In its
// upper half the binding's next call therefore collects, every so often.
static void note_taken(oa_lua_heap *heap, size_t bytes) {
  size_t limit = limit_of(heap);
  heap->live += bytes;
  if (limit == 0 || heap->live < limit / 2 || (heap->taken += bytes) < limit / 16 || !heap->collect_at) return;
  heap->taken = 0;
  *heap->collect_at = 0;
}

static void *ask_host(oa_lua_heap *heap, size_t bytes) {
  const oa_options *options = &heap->options;
  void *block;
  if (options->allocate) {
    OA_IN_HOSTS_FLOAT_MODE(block = options->allocate(options->user, bytes, alignof(max_align_t)));
  } else {
    block = malloc(bytes);
  }
  if (block && spare_list(heap, bytes)) heap->made[bytes / GRAIN - 1]++;
  return block;
}

static void add_spare(oa_lua_heap *heap, void *block, size_t bytes) {
  void **list = spare_list(heap, bytes);
  *(void **)block = *list;
  *list = block;
  heap->spare += bytes;
}

// The garbage of a loop peaks a little differently in each cycle of the collector. So that a new record does not call
// on the host long after the loop has warmed up, a class that runs out grows by a share of its size.
static void *take_new(oa_lua_heap *heap, size_t bytes) {
  enum { SHARE = 8, MOST_AHEAD = 2048 };
  size_t limit = limit_of(heap), room = limit > 0 ? limit - heap->live : SIZE_MAX;
  if (bytes > room - heap->spare) drop_spares(heap);
  void *block = bytes <= room ? ask_host(heap, bytes) : NULL;
  size_t ahead = block && spare_list(heap, bytes) ? heap->made[bytes / GRAIN - 1] / SHARE : 0;
  for (size_t i = 0; i < ahead && i < MOST_AHEAD && heap->spare + 2 * bytes <= room / 2; i++) {
    void *spare = ask_host(heap, bytes);
    if (!spare) break;
    add_spare(heap, spare, bytes);
  }
  return block;
}

static void release(oa_lua_heap *heap, void *block, size_t bytes) {
  heap->live -= bytes;
  if (spare_list(heap, bytes) && heap->spare < heap->live + SPARE_SLACK) {
    add_spare(heap, block, bytes);
  } else {
    give_back(heap, block, bytes);
    if (heap->spare / 2 > heap->live + SPARE_SLACK) drop_spares(heap); // The heap has shrunk for good.
  }
}

static void free_heap(oa_lua_heap *heap) {
  drop_spares(heap);
  free(heap);
}

// Whether `realloc` may resize the block. It can grow a long array without holding it twice.
static bool suits_realloc(oa_lua_heap *heap, size_t old_bytes, size_t bytes) {
  return bytes > 0 && !heap->options.allocate && limit_of(heap) == 0 && !spare_list(heap, old_bytes) &&
         !spare_list(heap, bytes);
}

static void *reallocate(void *data, void *old, size_t old_size, size_t new_size) {
  oa_lua_heap *heap = data;
  size_t bytes = rounded(new_size);
  if (old && bytes == rounded(old_size)) return old;
  void *block = NULL;
  if (old && suits_realloc(heap, rounded(old_size), bytes)) {
    if ((block = realloc(old, bytes))) heap->live += bytes - rounded(old_size);
    return block;
  }
  if (new_size > 0) {
    if (bytes < new_size || !((block = take_spare(heap, bytes)) || (block = take_new(heap, bytes)))) return NULL;
    note_taken(heap, bytes);
    if (old) memcpy(block, old, old_size < new_size ? old_size : new_size);
  }
  if (old) release(heap, old, rounded(old_size));
  if (heap->owned && heap->live == 0) free_heap(heap);
  return block;
}

lua_State *oa_lua_heap_newstate(oa_options options) {
  oa_lua_heap *heap = malloc(sizeof *heap);
  if (!heap) return NULL;
  *heap = (oa_lua_heap){.options = options};
  lua_State *L = lua_newstate(reallocate, heap);
  heap->owned = true;
  if (!L) free_heap(heap);
  return L;
}
