// Aligned memory, and memory that shows a part of a file.
#ifndef OA_OS_MEMORY_H
#define OA_OS_MEMORY_H

#include "core/os/files.h"

// Uninitialised memory, or NULL. `alignment` is a power of two, of which `bytes` need be no multiple.
// Only `oa_os_free` may release it: not every system's `free` takes aligned memory.
void *oa_os_allocate(size_t bytes, size_t alignment);
void oa_os_free(void *memory);

// Whether the system would grant that many writable bytes in one piece just now.
bool oa_os_has_room_for(size_t bytes);

// Writable memory that holds the file's `size` bytes at `offset`, or NULL with the reason in errno. Writes never reach
// the file. The address is aligned as the offset is, up to 4096. The memory outlasts the file's closing, removal or
// replacement. Pages should be read on first use, and `size` may exceed the machine's memory.
void *oa_os_map(oa_os_file file, int64_t offset, size_t size);
// Takes what `oa_os_map` gave, and the same size.
void oa_os_unmap(void *bytes, size_t size);
// memcpy from mapped memory, which says false, where it can, in place of the fault for a page that the file has lost.
bool oa_os_copy_mapped(void *to, const void *from, size_t size);

#endif
