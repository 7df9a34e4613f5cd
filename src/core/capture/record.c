// The observer that builds a recording. Nothing is computed: it turns the storages that the core reports into slots,
// and the work into steps. A storage's role shows in how it is first met:
//   made during the call              temporary, and outgoing if it turns out to be a result or to outlive the call
//   a stand-in that we handed out     incoming
//   any other, used by some launch    lasting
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

void oa_slot_pin(oa_slot *slot, oa_storage *storage) {
  slot->role = OA_LASTING;
  slot->storage = storage;
  storage->references++;
  storage->pins++;
}

// The storage keeps its slot's number, from 1, until the recording ends, so finding a slot takes no search.
static oa_slot *add_slot(oa_context *ctx, oa_storage *storage, oa_role role) {
  oa_recording *recording = oa_current_recording(ctx);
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
  return &oa_current_recording(storage->device->ctx)->slots.items[storage->slot - 1];
}

static void note_new_storage(oa_context *ctx, oa_storage *storage) { add_slot(ctx, storage, OA_TEMPORARY); }

static void note_released_storage(oa_storage *storage) {
  slot_of(storage)->storage = NULL;
  storage->slot = 0;
}

static void note_host_filled(oa_context *ctx, const oa_matrix *m) {
  if (!oa_failed(ctx)) slot_of(m->storage)->host_filled = oa_bytes(m);
}

static void note_upload(oa_context *ctx, const oa_matrix *out, const void *elements);

// The host fills a new matrix right after making it, as `oa.matrix {1, 2}` does. By the first use of that matrix the
// elements are final, so they are copied into a step that uploads them.
static void upload_host_filled(oa_context *ctx, oa_storage *storage) {
  size_t bytes = slot_of(storage)->host_filled;
  slot_of(storage)->host_filled = 0;
  oa_matrix whole = {.storage = storage, .dtype = OA_U8, .shape = OA_SHAPE((int64_t)bytes), .stride = {1}};
  if (bytes > 0) note_upload(ctx, &whole, storage->memory);
  if (oa_failed(ctx)) slot_of(storage)->host_filled = bytes; // the op may be tried again
}

// An absent operand gives the slot -1, and so does a failure.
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

// A step owns a copy of the launch, in one block:
//   [ oa_step | a view for each operand | a pointer to each view's matrix | the parameters ]
// The pointers are the launch's lists of outputs and inputs, so a replay passes it to the backend as it is.
static void add_step(oa_context *ctx, oa_step_kind kind, const oa_launch *launch) {
  int outputs = launch->outputs.count, count = outputs + launch->inputs.count;
  size_t bytes = sizeof(oa_step) + (size_t)count * (sizeof(oa_slot_view) + sizeof(oa_matrix *)) + launch->params.size;
  oa_step *step = oa_take_memory(ctx, bytes, alignof(max_align_t));
  if (!step) return;
  oa_matrix **items = (oa_matrix **)(step->operands + count);
  *step =
      (oa_step){.bytes = bytes, .kind = kind, .writing = ctx->frame.writing, .launch = *launch, .operand_count = count};
  step->launch.outputs.items = items;
  step->launch.inputs.items = items + outputs;
  step->launch.params.data = items + count;
  if (launch->params.size > 0) memcpy(items + count, launch->params.data, launch->params.size);
  for (int i = 0; i < count; i++) {
    step->operands[i] = view_of(ctx, i < outputs ? launch->outputs.items[i] : launch->inputs.items[i - outputs]);
    items[i] = step->operands[i].slot < 0 ? NULL : &step->operands[i].matrix;
  }
  oa_recording *recording = oa_current_recording(ctx);
  if (!oa_failed(ctx) && OA_MAKE_ROOM(ctx, recording->steps)) {
    recording->steps.items[recording->steps.count++] = step;
  } else {
    oa_return_memory(ctx, step, bytes);
  }
}

static void note_launch(oa_context *ctx, const oa_launch *launch) { add_step(ctx, OA_LAUNCH, launch); }

static void note_upload(oa_context *ctx, const oa_matrix *out, const void *elements) {
  add_step(ctx, OA_UPLOAD,
           &(oa_launch){.op = ctx->frame.op, OA_LIST((oa_matrix *)out), .params = {elements, oa_bytes(out)}});
}

static void note_seed(oa_context *ctx, const oa_matrix *out, oa_generator generator) {
  add_step(ctx, OA_SEED, &(oa_launch){.op = ctx->frame.op, OA_LIST((oa_matrix *)out), .params = OA_PARAMS(generator)});
}

// A transfer of what the host has just filled is recorded as one upload, straight to the device.
static void note_transfer(oa_context *ctx, const oa_matrix *out, const oa_matrix *dense_source) {
  if (dense_source->storage->slot && slot_of(dense_source->storage)->host_filled) {
    note_upload(ctx, out, oa_data(dense_source));
  } else {
    add_step(ctx, OA_TRANSFER,
             &(oa_launch){.op = ctx->frame.op, OA_LIST((oa_matrix *)out), OA_LIST((oa_matrix *)dense_source)});
  }
}

static void begin_indivisible(oa_context *ctx) {
  oa_recording *recording = oa_current_recording(ctx);
  recording->indivisible_from = recording->steps.count;
}

// After a failure the launches are taken back. The uploads of their operands stay, as later ops count on them.
static void end_indivisible(oa_context *ctx) {
  oa_recording *recording = oa_current_recording(ctx);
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
  oa_recording *recording = oa_current_recording(ctx);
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

// The matrix gets a slot though no step may use it. That pins it, so a change to it puts the recording out of date.
static void note_dependence(oa_context *ctx, const oa_matrix *m) {
  if (!m->storage->slot) add_slot(ctx, m->storage, OA_LASTING);
}

static void note_saved(oa_context *ctx, const oa_matrix *m) {
  note_dependence(ctx, m);
  if (m->storage->slot) slot_of(m->storage)->saved = true;
}

oa_slot_view oa_outgoing_view(oa_context *ctx, const oa_matrix *m) {
  oa_slot_view view = view_of(ctx, m);
  oa_slot *slot = oa_slot_in(oa_current_recording(ctx), &view);
  if (slot && slot->role == OA_TEMPORARY) slot->role = OA_OUTGOING;
  return view;
}

static void refuse_gradient(oa_context *ctx, const oa_backward *pass) {
  (void)pass;
  oa_fail(ctx, "a captured step keeps no graph; call backward inside it, or detach its result");
}

void oa_recording_add_result(oa_context *ctx, const oa_matrix *result) {
  oa_recording *recording = oa_current_recording(ctx);
  oa_slot_view view = oa_outgoing_view(ctx, result);
  if (result->node && !recording->spent_graph) recording->spent_graph = oa_new_spent_graph(ctx, refuse_gradient);
  if (oa_failed(ctx) || !OA_MAKE_ROOM(ctx, recording->results)) return;
  recording->results.items[recording->results.count++] = (oa_recorded_result){view, result->node != NULL, NULL};
}

// Only the first use of a leaf counts: it shows whether the call starts from the gradient that the leaf already has.
// If so, that gradient gets a stand-in, as an argument does. A handle that was taken before the call keeps its
// elements.
static void note_gradient(oa_context *ctx, oa_node *leaf, bool dropping) {
  oa_recording *recording = oa_current_recording(ctx);
  if (!OA_CHECK(ctx, !recording->rewound, "a finalizer cannot use a gradient while oa.capture makes a recording") ||
      leaf->observed == recording->observer.serial || !OA_MAKE_ROOM(ctx, recording->leaves)) {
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
  leaf->observed = recording->observer.serial;
  leaf->references++;
  recording->leaves.items[recording->leaves.count++] = use;
}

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

void oa_outdate_recordings_of(oa_context *ctx, const oa_matrix *m) {
  oa_outdate_pins_of(ctx, m);
  if (!oa_recording_owns(m)) oa_forbid_repeat(ctx);
}

static void forbid_repeat(oa_context *ctx) {
  oa_recording *recording = oa_current_recording(ctx);
  if (!recording->repeatable) return;
  recording->repeatable = false;
  recording->obstacle = ctx->frame.op;
}

static void refuse_read(oa_context *ctx) {
  oa_fail(ctx, "a matrix cannot be read inside oa.capture, as a replay would not read it again; return it, and read "
               "the result");
}

// A replay changes only elements. So a change to a stand-in would never reach the caller's matrix, and one to a lasting
// matrix would happen only this once. A view that the call has made, as with x:detach(), is its own to change.
static void note_change_of_need(oa_context *ctx, const oa_matrix *m) {
  OA_EACH(argument, oa_current_recording(ctx)->arguments) {
    if (argument->stand_in != m) continue;
    oa_fail(ctx, "it cannot change an argument of a captured step; call it before the step, or inside on x:detach()");
    return;
  }
  if (!oa_recording_owns(m) && !oa_is_newer_than_observer(ctx, m)) forbid_repeat(ctx);
}

oa_recording *oa_recording_begin(oa_context *ctx) {
  oa_recording *recording = oa_take_memory(ctx, sizeof *recording, alignof(oa_recording));
  if (!recording) return NULL;
  *recording = (oa_recording){.epoch = ctx->pin_epoch, .repeatable = true, .generator = ctx->generator};
  recording->observer = (oa_observer){
      .serial = ++ctx->observer_count,
      .launch = note_launch,
      .upload = note_upload,
      .transfer = note_transfer,
      .seed = note_seed,
      .storage_made = note_new_storage,
      .storage_released = note_released_storage,
      .host_fills = note_host_filled,
      .saved = note_saved,
      .depends_on = note_dependence,
      .uses_gradient = note_gradient,
      .changes_need = note_change_of_need,
      .begin_indivisible = begin_indivisible,
      .end_indivisible = end_indivisible,
      .forbid_repeat = forbid_repeat,
      .refuse_read = refuse_read,
  };
  ctx->observer = &recording->observer;
  return recording;
}
