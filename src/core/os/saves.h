// Replacing a file whole or not at all, even if the process is killed or the power fails. The bytes go to a temporary
// file beside it, which is flushed to the disk and then renamed.
#ifndef OA_OS_SAVES_H
#define OA_OS_SAVES_H

#include "core/os/files.h"

typedef struct {
  oa_os_file file; // empty at first, for the caller to write; all else is private
  char target[OA_OS_PATH_BYTES], temporary[OA_OS_PATH_BYTES];
} oa_os_save;

// A link keeps leading to its file, which keeps its permissions. A read-only file is refused, and so is anything but a
// regular one. Temporary files that killed processes have left for this path are removed, with an effort in proportion
// to `size`, the bytes to come. False leaves the reason in errno; true calls for one of the next two functions.
bool oa_os_save_begin(oa_os_save *save, const char *path, size_t size);
// Puts the new file in place. Whoever has the old one open or mapped keeps its contents. False leaves the reason in
// errno, and the old file as it was.
bool oa_os_save_commit(oa_os_save *save);
void oa_os_save_discard(oa_os_save *save);

#endif
