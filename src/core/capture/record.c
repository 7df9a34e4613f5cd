// Builds a recording from what the core reports.
#include <stdalign.h>

#include "core/capture/recording.h"

bool oa_grow(oa_context *ctx, void *items_pointer, int count, int *capacity, size_t item_size) {
  if (count < *capacity) return true;
  if (!OA_CHECK(ctx, count < 1 << 24, "a recording cannot hold more than %d launches or matrices", count)) return false;
  void *old, *items = oa_take_memory(ctx, (size_t)oa_max(2 * (int64_t)count, 4) * item_size, alignof(max_align_t));
  if (!items) return false;
  memcpy(&old, items_pointer, sizeof old);
  if (old) memcpy(items, old, (size_t)count * item_size);
  oa_return_memory(ctx, old, (size_t)count * item_size);
  memcpy(items_pointer, &items, sizeof items);
  *capacity = (int)oa_max(2 * (int64_t)count, 4);
  return true;
}

oa_recording *oa_recording_begin(oa_context *ctx) {
  oa_recording *recording = oa_take_memory(ctx, sizeof *recording, alignof(oa_recording));
  if (!recording) return NULL;
  *recording = (oa_recording){
      .serial = ++ctx->recording_count, .epoch = ctx->recording_epoch, .repeatable = true, .generator = ctx->generator};
  return ctx->recorder = recording;
}

void oa_slot_pin(oa_slot *slot, oa_storage *storage) {
  slot->role = OA_LASTING;
  slot->storage = storage;
  storage->references++;
  storage->pins++;
}

static oa_slot *add_slot(oa_context *ctx, oa_storage *storage, oa_role role) {
  oa_recording *recording = ctx->recorder;
  if (!OA_MAKE_ROOM(ctx, recording->slots) || !OA_MAKE_ROOM(ctx, recording->outside)) return NULL;
  if (role != OA_TEMPORARY) recording->outside.items[recording->outside.count++] = recording->slots.count;
  oa_slot *slot = &recording->slots.items[recording->slots.count++];
  *slot = (oa_slot){.proxy = {.device = storage->device, .capacity = storage->capacity, .references = 1},
                    .role = role,
                    .storage = storage,
                    .original = storage->original};
  if (role == OA_LASTING) oa_slot_pin(slot, storage);
  storage->slot = recording->slots.count;
  return slot;
}

static oa_slot *slot_of(const oa_storage *storage) {
  return &storage->device->ctx->recorder->slots.items[storage->slot - 1];
}

void oa_note_new_storage(oa_context *ctx, oa_storage *storage) { add_slot(ctx, storage, OA_TEMPORARY); }

void oa_note_released_storage(oa_storage *storage) {
  slot_of(storage)->storage = NULL;
  storage->slot = 0;
}

void oa_note_host_filled(oa_context *ctx, const oa_matrix *m) {
  if (!oa_failed(ctx)) slot_of(m->storage)->host_filled = oa_bytes(m);
}

// What the host has written by now is all it will, so it becomes an upload.
static void upload_host_filled(oa_context *ctx, oa_storage *storage) {
  size_t bytes = slot_of(storage)->host_filled;
  slot_of(storage)->host_filled = 0;
  oa_matrix whole = {.storage = storage, .dtype = OA_U8, .shape = OA_SHAPE((int64_t)bytes), .stride = {1}};
  if (bytes > 0) oa_note_upload(ctx, &whole, storage->memory);
  if (oa_failed(ctx)) slot_of(storage)->host_filled = bytes; // the op may be tried again
}

static oa_slot_view view_of(oa_context *ctx, const oa_matrix *m) {
  oa_slot_view view = {.slot = -1};
  if (!m || (!m->storage->slot && !add_slot(ctx, m->storage, OA_LASTING))) return view;
  upload_host_filled(ctx, m->storage);
  view.slot = m->storage->slot - 1;
  view.matrix = (oa_matrix){
      .dtype = m->dtype, .shape = m->shape, .offset = m->offset, .references = 1, .quantization = m->quantization};
  memcpy(view.matrix.stride, m->stride, (size_t)m->shape.rank * sizeof *m->stride);
  return view;
}

static void add_step(oa_context *ctx, oa_step_kind kind, const oa_launch *launch) {
  int outputs = launch->outputs.count, count = outputs + launch->inputs.count;
  size_t bytes = sizeof(oa_step) + (size_t)count * (sizeof(oa_slot_view) + sizeof(oa_matrix *)) + launch->params.size;
  oa_step *step = oa_take_memory(ctx, bytes, alignof(max_align_t));
  if (!step) return;
  oa_matrix **items = (oa_matrix **)(step->operands + count);
  *step = (oa_step){bytes, kind, ctx->frame.writing, false, false, *launch, count};
  step->launch.outputs.items = items;
  step->launch.inputs.items = items + outputs;
  step->launch.params.data = items + count;
  if (launch->params.size > 0) memcpy(items + count, launch->params.data, launch->params.size);
  for (int i = 0; i < count; i++) {
    step->operands[i] = view_of(ctx, i < outputs ? launch->outputs.items[i] : launch->inputs.items[i - outputs]);
    items[i] = step->operands[i].slot < 0 ? NULL : &step->operands[i].matrix;
  }
  if (!oa_failed(ctx) && OA_MAKE_ROOM(ctx, ctx->recorder->steps)) {
    ctx->recorder->steps.items[ctx->recorder->steps.count++] = step;
  } else {
    oa_return_memory(ctx, step, bytes);
  }
}

void oa_note_launch(oa_context *ctx, const oa_launch *launch) { add_step(ctx, OA_LAUNCH, launch); }

void oa_note_upload(oa_context *ctx, const oa_matrix *out, const void *elements) {
  add_step(ctx, OA_UPLOAD,
           &(oa_launch){.op = ctx->frame.op, OA_LIST((oa_matrix *)out), .params = {elements, oa_bytes(out)}});
}

void oa_note_seed(oa_context *ctx, oa_matrix *out, oa_generator generator) {
  add_step(ctx, OA_SEED, &(oa_launch){.op = ctx->frame.op, OA_LIST(out), .params = OA_PARAMS(generator)});
}

void oa_note_transfer(oa_context *ctx, const oa_matrix *out, const oa_matrix *dense_source) {
  if (dense_source->storage->slot && slot_of(dense_source->storage)->host_filled) {
    oa_note_upload(ctx, out, oa_data(dense_source));
  } else {
    add_step(ctx, OA_TRANSFER,
             &(oa_launch){.op = ctx->frame.op, OA_LIST((oa_matrix *)out), OA_LIST((oa_matrix *)dense_source)});
  }
}

void oa_begin_indivisible(oa_context *ctx) {
  if (ctx->recorder) ctx->recorder->indivisible_from = ctx->recorder->steps.count;
}

// After a failure the launches are taken back. The uploads of their operands stay, as later ops count on them.
void oa_end_indivisible(oa_context *ctx) {
  oa_recording *recording = ctx->recorder;
  if (!recording) return;
  int first = recording->indivisible_from, kept = first;
  for (int index = first; index < recording->steps.count; index++) {
    oa_step *step = recording->steps.items[index];
    step->indivisible = !oa_failed(ctx);
    step->joined = step->indivisible && index > first;
    if (!oa_failed(ctx) || step->kind == OA_UPLOAD) {
      recording->steps.items[kept++] = step;
    } else {
      oa_return_memory(ctx, step, step->bytes);
    }
  }
  recording->steps.count = kept;
}

// A view of `m` in a new incoming slot, which the caller must bind to an argument or a gradient.
static oa_matrix *new_stand_in(oa_context *ctx, const oa_matrix *m) {
  oa_matrix *stand_in = oa_alias(ctx, m);
  if (!stand_in) return NULL;
  stand_in->quantization = m->quantization;
  stand_in->storage = oa_storage_stand_in(ctx, m->storage);
  oa_storage_release(m->storage);
  oa_slot *slot = stand_in->storage ? add_slot(ctx, stand_in->storage, OA_INCOMING) : NULL;
  if (!slot) return NULL;
  slot->offset = m->offset;
  return stand_in;
}

oa_matrix *oa_recording_add_argument(oa_context *ctx, oa_matrix *argument) {
  oa_recording *recording = ctx->recorder;
  if (!oa_expect_computed(ctx, argument) || !OA_MAKE_ROOM(ctx, recording->arguments)) return NULL;
  oa_matrix *stand_in = oa_retain(new_stand_in(ctx, argument));
  if (!stand_in) return NULL;
  if (argument->node) oa_attach(stand_in, argument->node, argument->node_output);
  slot_of(stand_in->storage)->proxy.survived = argument->storage->survived;
  oa_node *leaf = argument->node && !argument->node->rule ? argument->node : NULL;
  recording->arguments.items[recording->arguments.count++] =
      (oa_recorded_argument){stand_in->storage->slot - 1, stand_in, leaf};
  return stand_in;
}

void oa_note_dependence(oa_context *ctx, const oa_matrix *m) {
  if (!m->storage->slot) add_slot(ctx, m->storage, OA_LASTING);
}

void oa_note_saved(oa_context *ctx, const oa_matrix *m) {
  oa_note_dependence(ctx, m);
  if (m->storage->slot) slot_of(m->storage)->saved = true;
}

static oa_slot_view outgoing_view(oa_context *ctx, const oa_matrix *m) {
  oa_slot_view view = view_of(ctx, m);
  oa_slot *slot = view.slot < 0 ? NULL : &ctx->recorder->slots.items[view.slot];
  if (slot && slot->role == OA_TEMPORARY) slot->role = OA_OUTGOING;
  return view;
}

void oa_recording_add_result(oa_context *ctx, const oa_matrix *result) {
  oa_recording *recording = ctx->recorder;
  oa_slot_view view = outgoing_view(ctx, result);
  if (result->node && !recording->spent_graph) recording->spent_graph = oa_new_spent_graph(ctx);
  if (oa_failed(ctx) || !OA_MAKE_ROOM(ctx, recording->results)) return;
  recording->results.items[recording->results.count++] = (oa_recorded_result){view, result->node != NULL, NULL};
}

// The gradient gets a stand-in, as an argument does: a handle that was taken before the call keeps its own elements.
void oa_note_gradient(oa_context *ctx, oa_node *leaf, bool dropping) {
  oa_recording *recording = ctx->recorder;
  if (!OA_CHECK(ctx, !recording->rewound, "a finalizer cannot use a gradient while oa.capture makes a recording") ||
      leaf->recording == recording->serial || !OA_MAKE_ROOM(ctx, recording->leaves)) {
    return;
  }
  oa_leaf_use use = {.leaf = leaf, .drops = dropping, .entry_slot = -1, .exit.slot = -1};
  if (!dropping && leaf->gradients[0]) {
    oa_frame enclosing = ctx->frame;
    oa_matrix *stand_in = oa_retain(new_stand_in(ctx, leaf->gradients[0]));
    oa_leave(ctx, enclosing);
    if (!stand_in) return;
    use.entry = leaf->gradients[0];
    use.entry_slot = stand_in->storage->slot - 1;
    leaf->gradients[0] = stand_in;
  }
  leaf->recording = recording->serial;
  leaf->references++;
  recording->leaves.items[recording->leaves.count++] = use;
}

void oa_recording_rewind(oa_context *ctx) {
  oa_recording *recording = ctx->recorder;
  recording->rewound = true;
  OA_EACH(argument, recording->arguments) {
    oa_release(ctx, argument->stand_in);
    argument->stand_in = NULL;
  }
  OA_EACH(use, recording->leaves) {
    oa_matrix *exit = use->leaf->gradients[0];
    use->changes = exit && use->entry ? exit->storage->original != use->entry->storage->original : exit != use->entry;
    if (use->changes) use->exit = outgoing_view(ctx, exit);
    oa_release(ctx, exit);
    use->leaf->gradients[0] = use->entry;
    use->entry = NULL;
  }
}

// Lets go of the storages that were only watched, and says whether the caller still holds any.
static bool collect_survivors(oa_context *ctx, oa_recording *recording) {
  bool any = false;
  OA_EACH(slot, recording->slots) {
    oa_storage *storage = slot->storage;
    if (!storage) continue;
    storage->slot = 0;
    if (slot->role == OA_LASTING) continue;
    any = true;
    storage->survived = recording->serial;
    slot->storage = NULL;
    if (slot->role == OA_INCOMING) continue;
    slot->role = OA_OUTGOING;
    slot->survivor = storage;
    storage->references++;
  }
  ctx->recorder = NULL;
  return any;
}

static bool uses_survivor_since(const oa_recording *recording, uint64_t serial) {
  OA_EACH(slot, recording->slots) {
    if ((slot->role == OA_LASTING ? slot->storage : &slot->proxy)->survived >= serial) return true;
  }
  return false;
}

static uint64_t hash_state(const oa_recording *recording) {
  uint64_t hash = 0;
  OA_EACH(slot, recording->slots) {
    if (slot->role == OA_LASTING) hash = (hash ^ hash >> 32 ^ (uintptr_t)slot->storage) * UINT64_C(0x9E3779B97F4A7C15);
  }
  return hash;
}

static bool uses_gradient_of(const oa_recording *recording, const oa_node *leaf) {
  OA_EACH(use, recording->leaves) {
    if (use->leaf == leaf) return true;
  }
  return false;
}

// A matrix that outlives the call is either state that it has just made, and that the next call will use, or a mere
// note. It takes that next call to tell: if it again leaves some but used none, and no other state than before, they
// were notes.
oa_recording_trace oa_recording_end(oa_context *ctx, oa_recording_trace earlier) {
  oa_recording *recording = ctx->recorder;
  bool leaves_matrices = collect_survivors(ctx, recording);
  oa_recording_trace trace = {recording->serial, hash_state(recording)};
  bool as_before =
      earlier.serial > 0 && earlier.state == trace.state && !uses_survivor_since(recording, earlier.serial);
  if (leaves_matrices && !as_before) recording->repeatable = false;
  OA_EACH(argument, recording->arguments) {
    if (argument->leaf && !uses_gradient_of(recording, argument->leaf)) argument->leaf = NULL;
  }
  recording->first_draw = recording->generator.count;
  recording->draws = ctx->generator.count - recording->first_draw;
  oa_link_steps(recording);
  oa_plan(ctx, recording);
  if (oa_failed(ctx)) recording->repeatable = false;
  return trace;
}

#define FREE_LIST(list) oa_return_memory(ctx, (list).items, (size_t)(list).capacity * sizeof(__typeof__(*(list).items)))

void oa_recording_free(oa_context *ctx, oa_recording *recording) {
  if (!recording) return;
  oa_timeslice_free(ctx, recording->timeslice);
  OA_EACH(slot, recording->slots) {
    if (slot->role != OA_LASTING) continue;
    slot->storage->pins--;
    oa_storage_release(slot->storage);
  }
  OA_EACH(step, recording->steps) oa_return_memory(ctx, *step, (*step)->bytes);
  OA_EACH(use, recording->leaves) oa_node_release(ctx, use->leaf);
  OA_EACH(result, recording->results) oa_release(ctx, result->pending);
  if (recording->spent_graph) oa_node_release(ctx, recording->spent_graph);
  FREE_LIST(recording->slots);
  FREE_LIST(recording->outside);
  FREE_LIST(recording->steps);
  FREE_LIST(recording->leaves);
  FREE_LIST(recording->arguments);
  FREE_LIST(recording->results);
  FREE_LIST(recording->buffers);
  oa_return_memory(ctx, recording, sizeof *recording);
}

int oa_recording_result_count(const oa_recording *recording) { return recording->results.count; }

bool oa_recording_is_repeatable(const oa_context *ctx, const oa_recording *recording) {
  return recording->repeatable && recording->epoch == ctx->recording_epoch;
}

const char *oa_recording_obstacle(const oa_recording *recording) { return recording->obstacle; }

bool oa_recording_uses(const oa_matrix *m) { return m->storage->slot != 0; }
bool oa_recording_owns(const oa_matrix *m) { return m->storage->slot && slot_of(m->storage)->role != OA_LASTING; }

bool oa_recording_writes(const oa_recording *recording, const oa_matrix *m) {
  OA_EACH(step, recording->steps) {
    for (int i = 0; m->storage->slot && i < (*step)->launch.outputs.count; i++) {
      if ((*step)->operands[i].slot == m->storage->slot - 1) return true;
    }
  }
  return false;
}

void oa_forbid_repeat(oa_context *ctx) {
  if (!ctx->recorder || !ctx->recorder->repeatable) return;
  ctx->recorder->repeatable = false;
  ctx->recorder->obstacle = ctx->frame.op;
}

void oa_outdate_recordings_of(oa_context *ctx, const oa_matrix *m) {
  if (m->storage->pins > 0) ctx->recording_epoch++;
  if (!oa_recording_owns(m)) oa_forbid_repeat(ctx);
}

bool oa_expect_not_recording(oa_context *ctx) {
  return OA_CHECK(ctx, !ctx->recorder,
                  "a matrix cannot be read inside oa.capture, as a replay would not read it again; return it, and read "
                  "the result");
}

bool oa_expect_no_argument(oa_context *ctx, const oa_matrix *m) {
  if (!ctx->recorder) return true;
  OA_EACH(argument, ctx->recorder->arguments) {
    if (argument->stand_in != m) continue;
    oa_fail(ctx, "it cannot change an argument of a captured step; call it before the step, or inside on x:detach()");
    return false;
  }
  return true;
}
