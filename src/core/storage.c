#include "core/storage.h"

#include <stdlib.h>

#include "core/device.h"
#include "core/float_mode.h"
#include "core/kept.h"
#include "core/observer.h"

enum { SMALLEST_BLOCK = 64, CACHE_SLACK = 32 << 20 };

// Four classes to each power of two, so that a block wastes less than a fifth of itself.
static int size_class_of(size_t bytes, size_t *capacity) {
  size_t last = (bytes < SMALLEST_BLOCK ? SMALLEST_BLOCK : bytes) - 1;
  int shift = 61 - __builtin_clzll(last);
  *capacity = ((last >> shift) + 1) << shift;
  return 4 * shift + (int)(last >> shift & 3);
}

static oa_storage *enlist(oa_storage *storage) {
  storage->link = &storage->device->pool.newest;
  storage->older = *storage->link;
  if (storage->older) storage->older->link = &storage->older;
  return *storage->link = storage;
}

static void destroy(oa_storage *storage) {
  *storage->link = storage->older;
  if (storage->older) storage->older->link = storage->link;
  if (storage->give_back) {
    OA_IN_HOSTS_FLOAT_MODE(storage->give_back(storage->lender));
  } else {
    storage->device->backend->free(storage->device, storage->memory, storage->capacity);
    oa_host_refund(storage->device->ctx, storage->capacity);
  }
  free(storage);
}

void oa_storage_empty_cache(oa_device *device) {
  for (int size_class = 0; size_class < OA_SIZE_CLASSES; size_class++) {
    for (oa_storage *storage = device->pool.spare[size_class], *next; storage; storage = next) {
      next = storage->next;
      destroy(storage);
    }
    device->pool.spare[size_class] = NULL;
  }
  device->pool.cached = 0;
  oa_kept_drop_all(device);
  if (device->backend->trim) device->backend->trim(device);
}

// Stand-ins go before their originals: they are newer, and listed by the CPU, which closes first.
void oa_storage_free_all(oa_device *device) {
  oa_storage_empty_cache(device);
  device->pool.cache_limit = 0;
  while (device->pool.newest) destroy(device->pool.newest); // NOLINT(clang-analyzer-unix.Malloc): that unlinks it
}

static oa_storage *create(oa_context *ctx, oa_device *device, int size_class, size_t capacity) {
  if (capacity > device->largest_allocation) {
    return oa_fail(ctx, "a block of %zu bytes is beyond the limit of %s, %zu for one allocation", capacity,
                   device->name, device->largest_allocation);
  }
  oa_storage_pool *pool = &device->pool;
  // A cache far larger than all that was ever live at once holds sizes that have gone out of use.
  if (pool->cached > 2 * pool->peak + CACHE_SLACK) oa_storage_empty_cache(device);
  oa_storage *storage = oa_allocate(ctx, sizeof *storage);
  if (!storage) return NULL;
  if (!oa_host_charge(ctx, capacity)) {
    free(storage);
    return oa_fail_limit(ctx, capacity);
  }
  void *memory = device->backend->allocate(device, capacity);
  if (!memory) {
    oa_storage_empty_cache(device);
    memory = device->backend->allocate(device, capacity);
  }
  if (!memory) {
    free(storage);
    oa_host_refund(ctx, capacity);
    return oa_fail_memory(ctx, capacity, device->name);
  }
  *storage = (oa_storage){
      .device = device, .memory = memory, .capacity = capacity, .size_class = size_class, .original = storage};
  return enlist(storage);
}

oa_storage *oa_storage_new(oa_context *ctx, oa_device *device, size_t bytes) {
  if (oa_allocation_sabotaged(ctx)) return oa_fail_memory(ctx, bytes, device->name);
  oa_storage_pool *pool = &device->pool;
  size_t capacity;
  int size_class = size_class_of(bytes, &capacity);
  oa_storage *storage = pool->spare[size_class];
  if (storage) {
    pool->spare[size_class] = storage->next;
    pool->cached -= capacity;
    // As with a matrix's header, the next one has often left the cache.
    for (size_t at = 0; storage->next && at < sizeof *storage; at += 64)
      __builtin_prefetch((char *)storage->next + at, 1);
  } else {
    storage = create(ctx, device, size_class, capacity);
    if (!storage) return NULL;
  }
  storage->references = 1;
  storage->version = (storage->version | UINT32_MAX) + 1; // so the low half counts the writes of this life alone
  storage->survived = 0;
  storage->unfinished = false;
  storage->derived = storage->exposed = false;
  OA_OBSERVE(ctx, storage_made, ctx, storage);
  pool->live += capacity;
  if (pool->live > pool->peak) pool->peak = pool->live;
  return storage;
}

static void keep_lent(void *lender) { (void)lender; }

oa_storage *oa_storage_borrow(oa_context *ctx, void *memory, size_t bytes, void (*give_back)(void *), void *lender) {
  if (!give_back) give_back = keep_lent;
  oa_storage *storage = oa_allocate(ctx, sizeof *storage);
  if (!storage) {
    OA_IN_HOSTS_FLOAT_MODE(give_back(lender));
    return NULL;
  }
  *storage = (oa_storage){.device = ctx->cpu,
                          .memory = memory,
                          .capacity = bytes,
                          .references = 1,
                          .original = storage,
                          .give_back = give_back,
                          .lender = lender};
  return enlist(storage);
}

static void release_original(void *original) { oa_storage_release(original); }

oa_storage *oa_storage_stand_in(oa_context *ctx, const oa_storage *storage) {
  oa_storage *original = storage->original;
  original->references++;
  oa_storage *stand_in = oa_storage_borrow(ctx, original->memory, original->capacity, release_original, original);
  if (!stand_in) return NULL;
  stand_in->device = original->device;
  stand_in->original = original;
  return stand_in;
}

void oa_storage_release(oa_storage *storage) {
  if (!storage || --storage->references > 0) return;
  if (storage->slot) storage->device->ctx->observer->storage_released(storage);
  if (storage->give_back) {
    destroy(storage);
    return;
  }
  if (storage->kept) oa_kept_drop(storage);
  oa_storage_pool *pool = &storage->device->pool;
  pool->live -= storage->capacity;
  if (pool->cached + storage->capacity > pool->cache_limit) {
    destroy(storage);
    return;
  }
  storage->next = pool->spare[storage->size_class];
  pool->spare[storage->size_class] = storage;
  pool->cached += storage->capacity;
}
