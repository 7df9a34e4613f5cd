#include "core/os/memory.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

void *oa_os_allocate(size_t bytes, size_t alignment) {
  if (alignment <= alignof(max_align_t)) return malloc(bytes);
  return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

void oa_os_free(void *memory) { free(memory); }

bool oa_os_has_room_for(size_t bytes) {
  void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

// A mapping starts with a whole page. Without MAP_NORESERVE, the system would refuse one that is larger than its
// memory, in case every page were written.
void *oa_os_map(oa_os_file file, int64_t offset, size_t size) {
  int64_t lead = offset % sysconf(_SC_PAGESIZE);
  char *start = mmap(NULL, lead + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, (int)file, offset - lead);
  return start == MAP_FAILED ? NULL : start + lead;
}

void oa_os_unmap(void *bytes, size_t size) {
  size_t lead = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
  munmap((char *)bytes - lead, lead + size);
}

// A page that is lost while the system copies it is an error of that call and no signal. A sandbox may forbid the call.
bool oa_os_copy_mapped(void *to, const void *from, size_t size) {
  ssize_t count = process_vm_readv(getpid(), &(struct iovec){to, size}, 1, &(struct iovec){(void *)from, size}, 1, 0);
  if (count >= 0 || errno == EFAULT) return count == (ssize_t)size;
  memcpy(to, from, size);
  return true;
}
