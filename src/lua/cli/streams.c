// Standard output and standard error when they fail. `print` reports no error, so the exit status has to.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lua/cli/process.h"

static bool was_terminal[STDERR_FILENO + 1];

static bool has_lost_reader(FILE *stream) {
  struct pollfd end = {.fd = fileno(stream)};
  return poll(&end, 1, 0) > 0 && (end.revents & POLLERR);
}

// A terminal that closes says so with SIGHUP, and a job that was disowned or ignores that signal is meant to go on.
static bool is_lost(FILE *stream) {
  return !was_terminal[fileno(stream)] && (ferror(stream) || has_lost_reader(stream));
}

int oa_has_lost_stream(void) { return is_lost(stdout) || is_lost(stderr); }

// A reader that has seen enough, as `head` does, is no cause for a message.
static void fail_if_unwritten(int status, void *unused) {
  (void)unused;
  fflush(stdout);
  if (status != EXIT_SUCCESS || !(ferror(stdout) || ferror(stderr))) return;
  bool is_unread = has_lost_reader(stdout);
  if (ferror(stdout) && !is_unread) fputs("oa-lua: standard output could not be written\n", stderr);
  fflush(NULL);
  _exit(is_unread ? 128 + SIGPIPE : EXIT_FAILURE);
}

// The number of a stream that was closed would go to the next file that is opened, and printing would write into that
// file. So its place is taken: input and output stay unusable, and messages that nobody wants are dropped.
void oa_watch_streams(void) {
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", descriptor == STDOUT_FILENO ? O_RDONLY : O_WRONLY);
    was_terminal[descriptor] = isatty(descriptor);
  }
  on_exit(fail_if_unwritten, NULL);
}
