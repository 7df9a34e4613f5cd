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

static void unpin(oa_storage *storage) {
  storage->pins--;
  oa_storage_release(storage);
}

static oa_slot *add_slot(oa_context *ctx, oa_storage *storage, oa_role role) {
  oa_recording *recording = ctx->recorder;
  if (!OA_MAKE_ROOM(ctx, recording->slots)) return NULL;
  oa_slot *slot = &recording->slots.items[recording->slots.count++];
  *slot = (oa_slot){.proxy = {.device = storage->device, .capacity = storage->capacity, .references = 1},
                    .role = role,
                    .storage = storage};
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
  *step = (oa_step){bytes, kind, ctx->frame.writing, *launch, count};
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

static void release_original(void *storage) { oa_storage_release(storage); }

oa_matrix *oa_recording_add_argument(oa_context *ctx, oa_matrix *argument) {
  oa_recording *recording = ctx->recorder;
  oa_storage *original = argument->storage;
  oa_matrix *stand_in = oa_alias(ctx, argument);
  if (!stand_in) return NULL;
  stand_in->storage = oa_storage_borrow(ctx, original->memory, original->capacity, release_original, original);
  if (!stand_in->storage) return NULL;
  stand_in->storage->device = original->device;
  stand_in->quantization = argument->quantization;
  if (argument->node) oa_attach(stand_in, argument->node, argument->node_output);
  oa_slot *slot = add_slot(ctx, stand_in->storage, OA_INCOMING);
  if (!slot || !OA_MAKE_ROOM(ctx, recording->arguments)) return NULL;
  slot->offset = argument->offset;
  slot->proxy.survived = original->survived;
  oa_node *leaf = argument->node && !argument->node->rule ? argument->node : NULL;
  recording->arguments.items[recording->arguments.count++] = (oa_recorded_argument){recording->slots.count - 1, leaf};
  return stand_in;
}

void oa_note_write(oa_context *ctx, const oa_storage *storage) {
  const oa_recording *recording = ctx->recorder;
  if (storage->give_back == release_original) {
    oa_storage *original = storage->lender;
    original->version++;
    storage = original;
  }
  for (int i = 0; i < recording->arguments.count; i++) {
    oa_storage *stand_in = recording->slots.items[recording->arguments.items[i].slot].storage;
    if (stand_in && stand_in->lender == storage) stand_in->version++;
  }
}

void oa_note_dependence(oa_context *ctx, const oa_matrix *m) {
  if (!m->storage->slot) add_slot(ctx, m->storage, OA_LASTING);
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

// A gradient that was reached earlier through a handle has a lasting slot by now.
static int incoming_slot(oa_context *ctx, const oa_matrix *gradient) {
  oa_storage *storage = gradient->storage;
  if (!storage->slot && !add_slot(ctx, storage, OA_INCOMING)) return -1;
  oa_slot *slot = slot_of(storage);
  if (slot->role == OA_LASTING) unpin(storage);
  slot->role = OA_INCOMING;
  slot->offset = gradient->offset;
  return storage->slot - 1;
}

void oa_note_gradient(oa_context *ctx, oa_node *leaf, bool dropping) {
  oa_recording *recording = ctx->recorder;
  if (leaf->recording == recording->serial || !OA_MAKE_ROOM(ctx, recording->leaves)) return;
  oa_matrix *entry = dropping ? NULL : leaf->gradients[0];
  int slot = entry ? incoming_slot(ctx, entry) : -1;
  if (entry && slot < 0) return;
  leaf->recording = recording->serial;
  leaf->references++;
  recording->leaves.items[recording->leaves.count++] =
      (oa_leaf_use){.leaf = leaf, .drops = dropping, .entry_slot = slot, .entry = oa_retain(entry), .exit.slot = -1};
}

void oa_recording_rewind_gradients(oa_context *ctx) {
  oa_recording *recording = ctx->recorder;
  for (oa_leaf_use *use = recording->leaves.items; use < recording->leaves.items + recording->leaves.count; use++) {
    oa_matrix *exit = use->leaf->gradients[0];
    use->changes = exit != use->entry;
    if (use->changes) use->exit = outgoing_view(ctx, exit);
    oa_release(ctx, exit);
    use->leaf->gradients[0] = use->entry;
    if (use->entry) oa_note_released_storage(use->entry->storage); // it is no survivor
    use->entry = NULL;
  }
}

// Lets go of the storages that were only watched, and says whether the caller still holds any.
static bool collect_survivors(oa_context *ctx, oa_recording *recording) {
  bool any = false;
  for (int i = 0; i < recording->slots.count; i++) {
    oa_slot *slot = &recording->slots.items[i];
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
  for (int i = 0; i < recording->slots.count; i++) {
    const oa_slot *slot = &recording->slots.items[i];
    if ((slot->role == OA_LASTING ? slot->storage : &slot->proxy)->survived >= serial) return true;
  }
  return false;
}

static uint64_t hash_state(const oa_recording *recording) {
  uint64_t hash = 0;
  for (int i = 0; i < recording->slots.count; i++) {
    const oa_slot *slot = &recording->slots.items[i];
    if (slot->role == OA_LASTING) hash = (hash ^ hash >> 32 ^ (uintptr_t)slot->storage) * UINT64_C(0x9E3779B97F4A7C15);
  }
  return hash;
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
  for (int i = 0; i < recording->arguments.count; i++) {
    oa_recorded_argument *argument = &recording->arguments.items[i];
    bool used = false;
    for (int j = 0; argument->leaf && j < recording->leaves.count; j++) {
      used = used || recording->leaves.items[j].leaf == argument->leaf;
    }
    if (!used) argument->leaf = NULL;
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
  oa_slice_free(ctx, recording->slice);
  for (int i = 0; i < recording->slots.count; i++) {
    if (recording->slots.items[i].role == OA_LASTING) unpin(recording->slots.items[i].storage);
  }
  for (int i = 0; i < recording->steps.count; i++) {
    oa_return_memory(ctx, recording->steps.items[i], recording->steps.items[i]->bytes);
  }
  for (int i = 0; i < recording->leaves.count; i++) oa_node_release(ctx, recording->leaves.items[i].leaf);
  for (int i = 0; i < recording->results.count; i++) oa_release(ctx, recording->results.items[i].pending);
  if (recording->spent_graph) oa_node_release(ctx, recording->spent_graph);
  FREE_LIST(recording->slots);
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

void oa_forbid_repeat(oa_context *ctx) {
  if (ctx->recorder) ctx->recorder->repeatable = false;
}

void oa_outdate_recordings_of(oa_context *ctx, const oa_matrix *m) {
  if (m->storage->pins > 0) ctx->recording_epoch++;
  bool made_by_the_call = m->storage->slot && slot_of(m->storage)->role != OA_LASTING;
  if (!made_by_the_call) oa_forbid_repeat(ctx);
}

bool oa_expect_not_recording(oa_context *ctx) {
  return OA_CHECK(ctx, !ctx->recorder,
                  "a matrix cannot be read inside oa.capture, as a replay would not read it again; return it, and read "
                  "the result");
}
