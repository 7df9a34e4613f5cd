// Blocks of device memory, shared by views and recycled through last-in-first-out size classes.
#ifndef OA_STORAGE_H
#define OA_STORAGE_H

#include "core/context.h"

enum { OA_SIZE_CLASSES = 4 * 64 };

typedef struct oa_kept oa_kept;

typedef struct oa_storage {
  oa_device *device;
  void *memory; // the backend's: on the CPU, the elements themselves
  size_t capacity;
  int size_class;
  int references;
  struct oa_storage *original;     // itself, or what it stands in for
  struct oa_storage *stands_for;   // of a recording's proxy: whose memory it has in the present replay
  uint64_t version;                // of an original: counts writes, so that autograd notices a saved value change
  void (*give_back)(void *lender); // set for borrowed memory, which is in no pool
  void *lender;
  bool derived; // see `oa_note_copy`

  // For core/kept.h.
  bool exposed;   // the host has its address
  int quiet_uses; // by kernels that would keep a copy, at `quiet_version`
  uint64_t quiet_version;
  uint64_t changes; // unlike `version`, moves as each write is carried out, while there are copies
  oa_kept *kept;    // copies of its elements

  // Marks that are an observer's to set. A storage that comes out of the cache has none.
  int pins;             // how many hold it for work that they will repeat
  int slot;             // its number with the present observer, or 0
  uint64_t survived;    // the serial number of the observer under which it was made and which it outlived, or 0
  bool unfinished;      // the work that gives it its values has yet to be done
  oa_observer *updater; // whose work has paused halfway through updating it; it is then also `unfinished`

  struct oa_storage *next;
  struct oa_storage *older, **link; // in the list of all that its device has made or borrowed
} oa_storage;

typedef struct {
  oa_storage *spare[OA_SIZE_CLASSES];
  oa_storage *newest;
  size_t live, cached, kept, peak; // bytes
  size_t cache_limit;
} oa_storage_pool;

oa_storage *oa_storage_new(oa_context *ctx, oa_device *device, size_t bytes);
// `give_back`, if not NULL, is called once the last view is gone, or at once if this fails.
oa_storage *oa_storage_borrow(oa_context *ctx, void *memory, size_t bytes, void (*give_back)(void *), void *lender);
// The same memory under another name.
oa_storage *oa_storage_stand_in(oa_context *ctx, const oa_storage *storage);
void oa_storage_release(oa_storage *storage);
void oa_storage_empty_cache(oa_device *device);
// For a device that is closing: also frees what is still held. Lua never finalizes a matrix that is made while it
// closes.
void oa_storage_free_all(oa_device *device);

static inline uint64_t oa_version_of(const oa_storage *storage) { return storage->original->version; }
static inline void oa_count_write(oa_storage *storage) { storage->original->version++; }

// For two different storages. Borrowed memory may be anyone's.
static inline bool oa_may_share_memory(const oa_storage *a, const oa_storage *b) {
  return a->original == b->original || a->original->give_back || b->original->give_back;
}

#endif
