// How a higher layer takes over the work of ops without the core knowing what for. While `ctx->observer` is set, ops
// check and allocate as always, but what they would have a device do is handed to the observer, and so is whatever
// else another run of the same ops would depend on. No element is computed, so the host cannot read any.
#ifndef OA_OBSERVER_H
#define OA_OBSERVER_H

#include "core/kernels/kernels.h"

// The first member of the higher layer's own structure.
struct oa_observer {
  uint64_t serial; // from `ctx->observer_count`; tells the graph nodes that it has seen from older ones

  // Work, in place of a device's. The last three write all of the new dense matrix `out`.
  void (*launch)(oa_context *ctx, const oa_launch *launch);
  void (*upload)(oa_context *ctx, const oa_matrix *out, const void *elements);
  void (*transfer)(oa_context *ctx, const oa_matrix *out, const oa_matrix *dense_source);
  void (*seed)(oa_context *ctx, const oa_matrix *out, oa_generator generator); // the generator's next seed

  // Memory. Only the release of a storage that the observer has given a `slot` is reported.
  void (*storage_made)(oa_context *ctx, oa_storage *storage);
  void (*storage_released)(oa_storage *storage);
  void (*host_fills)(oa_context *ctx, const oa_matrix *m); // the host is about to write this new matrix directly

  // Autograd.
  void (*saved)(oa_context *ctx, const oa_matrix *m); // for a gradient rule
  void (*depends_on)(oa_context *ctx, const oa_matrix *m);
  void (*uses_gradient)(oa_context *ctx, oa_node *leaf, bool dropping);
  // `m` is about to start or stop needing a gradient. The observer may refuse that by failing.
  void (*changes_need)(oa_context *ctx, const oa_matrix *m);

  // The functions below describe these.
  void (*begin_indivisible)(oa_context *ctx);
  void (*end_indivisible)(oa_context *ctx);
  void (*forbid_repeat)(oa_context *ctx);
  void (*refuse_read)(oa_context *ctx);
};

// Calls a member of the observer, if there is one. The first argument is the context.
#define OA_OBSERVE(ctx, event, ...) ((ctx)->observer ? (ctx)->observer->event(__VA_ARGS__) : (void)0)

// What happens next depends on whether `m` needs a gradient, though no launch may use it.
static inline void oa_note_dependence(oa_context *ctx, const oa_matrix *m) { OA_OBSERVE(ctx, depends_on, ctx, m); }

// A leaf's gradient is about to be read or added to, or else dropped.
static inline void oa_note_gradient(oa_context *ctx, oa_node *leaf, bool dropping) {
  OA_OBSERVE(ctx, uses_gradient, ctx, leaf, dropping);
}

// The launches between these two must happen all or none, as those of an optimizer's step. They are writes, and take
// no memory.
static inline void oa_begin_indivisible(oa_context *ctx) { OA_OBSERVE(ctx, begin_indivisible, ctx); }
static inline void oa_end_indivisible(oa_context *ctx) { OA_OBSERVE(ctx, end_indivisible, ctx); }

// The same launches would not do the same another time.
static inline void oa_forbid_repeat(oa_context *ctx) { OA_OBSERVE(ctx, forbid_repeat, ctx); }

// Must precede every use of a matrix's elements by the host.
static inline bool oa_expect_readable(oa_context *ctx) {
  OA_OBSERVE(ctx, refuse_read, ctx);
  return !ctx->observer;
}

// Whether the present observer saw this header made. Its storage may be older.
static inline bool oa_is_newer_than_observer(const oa_context *ctx, const oa_matrix *m) {
  return ctx->observer && m->observed == (uint32_t)ctx->observer->serial;
}

// Where `m` lives, or whether it needs a gradient, is changing. Work that has pinned its storage is then out of date.
static inline void oa_outdate_pins_of(oa_context *ctx, const oa_matrix *m) { ctx->pin_epoch += m->storage->pins > 0; }

#endif
