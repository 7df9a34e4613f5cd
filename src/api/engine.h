// What the files behind <oa/oa.h> share. An engine is a context, with the host's own error and the things it holds.
#ifndef OA_API_ENGINE_H
#define OA_API_ENGINE_H

#include <oa/oa.h>

#include "core/value.h"

// A reference to a matrix, or a block behind a result's list or string.
typedef struct {
  oa_matrix *matrix;
  void *block;
  int depth; // of its scope; 0 for none
} oa_holding;

struct oa_engine {
  oa_context *ctx;
  oa_result result; // apart from the context's, which scripts use between the host's calls
  char message[sizeof((oa_context *)NULL)->message];
  bool tracking;
  oa_options options;
  double deadline; // on `oa_clock`
  bool stopped;    // something has met the deadline
  bool strict;     // a call into a script that ends after the deadline has failed, as in restricted mode
  oa_holding *holdings;
  size_t holding_count, holding_capacity;
  int depth;
  void (*run_backward)(oa_engine *engine, oa_matrix *loss); // Lua has its own, for rules written in Lua
};

// The engine borrows the context. It must end before the context does, and stay in place until then.
void oa_engine_begin(oa_engine *engine, oa_context *ctx);
void oa_engine_end(oa_engine *engine);

// The fields of the host's options that this version knows, with defaults for those that the host does not.
oa_options oa_known_options(const oa_options *given);
void oa_engine_configure(oa_engine *engine, const oa_options *given);

bool oa_engine_overdue(const oa_engine *engine);
// Notes that the deadline has stopped some work, and returns the message for that.
const char *oa_engine_stop(oa_engine *engine);

// Every public call runs between these two. The first fails the context if the engine holds an error, so the core does
// nothing; the second moves a new error to the engine, and says whether all went well.
oa_frame oa_engine_enter(oa_engine *engine, const char *function);
bool oa_engine_leave(oa_engine *engine, oa_frame enclosing);
// The same, with `m` given to the host.
oa_matrix *oa_engine_return(oa_engine *engine, oa_frame enclosing, oa_matrix *m);

// Both add to the innermost scope, and return NULL after an error.
oa_matrix *oa_engine_hold(oa_engine *engine, oa_matrix *m);
void *oa_engine_block(oa_engine *engine, size_t bytes);

// That the host gave a matrix, or quantized weights, of this engine.
bool oa_expect_own(oa_context *ctx, const oa_matrix *m);
// The value lasts as long as the frame.
oa_value oa_from_any(oa_context *ctx, oa_any any);

#endif
