#include "lua/host/heap.h"

#include <stdalign.h>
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

static void give_back(const oa_options *options, void *block, size_t bytes) {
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
    for (void *block; (block = take_spare(heap, bytes));) give_back(&heap->options, block, bytes);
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

static void *take_new(oa_lua_heap *heap, size_t bytes) {
  const oa_options *options = &heap->options;
  size_t limit = limit_of(heap);
  if (limit > 0 && bytes > limit - heap->live - heap->spare) drop_spares(heap);
  if (limit > 0 && bytes > limit - heap->live) return NULL;
  if (!options->allocate) return malloc(bytes);
  void *block;
  OA_IN_HOSTS_FLOAT_MODE(block = options->allocate(options->user, bytes, alignof(max_align_t)));
  return block;
}

static void release(oa_lua_heap *heap, void *block, size_t bytes) {
  void **list = spare_list(heap, bytes);
  heap->live -= bytes;
  if (list && heap->spare < heap->live + SPARE_SLACK) {
    *(void **)block = *list;
    *list = block;
    heap->spare += bytes;
  } else {
    give_back(&heap->options, block, bytes);
  }
}

static void free_heap(oa_lua_heap *heap) {
  drop_spares(heap);
  free(heap);
}

static void *reallocate(void *data, void *old, size_t old_size, size_t new_size) {
  oa_lua_heap *heap = data;
  size_t bytes = rounded(new_size);
  if (old && bytes == rounded(old_size)) return old;
  void *block = NULL;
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
