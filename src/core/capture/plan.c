// Makes a recording quick to replay: it removes the steps that need not run each time, and then gives the temporaries
// as few buffers as it can, so that a replay works in memory that is still in the cache. No result changes by a bit.
#include "core/capture/recording.h"
#include "core/kernels/layers.h"

static void link_view(oa_recording *recording, oa_slot_view *view) {
  if (view->slot >= 0) view->matrix.storage = &recording->slots.items[view->slot].proxy;
}

void oa_link_steps(oa_recording *recording) {
  oa_slot *slots = recording->slots.items;
  OA_EACH(slot, recording->slots) {
    slot->first_use = slot->last_use = slot->made_by = -1;
    slot->writes = 0;
  }
  for (int index = 0; index < recording->steps.count; index++) {
    oa_step *step = recording->steps.items[index];
    for (int i = 0; i < step->operand_count; i++) {
      link_view(recording, &step->operands[i]);
      if (step->operands[i].slot < 0) continue;
      oa_slot *slot = &slots[step->operands[i].slot];
      if (slot->first_use < 0) slot->first_use = index;
      slot->last_use = index;
      if (i >= step->launch.outputs.count) continue;
      slot->writes++;
      if (!step->writing) slot->made_by = index;
    }
  }
}

static bool launches(const oa_step *step, oa_kernel kernel) {
  return step->kind == OA_LAUNCH && step->launch.kernel == kernel;
}

static bool same_elements(const oa_matrix *a, const oa_matrix *b) {
  return a->dtype == b->dtype && a->offset == b->offset && oa_elements(a) == oa_elements(b) && oa_is_dense(a) &&
         oa_is_dense(b);
}

static bool is_unary(const oa_step *map) {
  const oa_map_params *params = map->launch.params.data;
  for (int i = 1; i < OA_MAP_INPUTS; i++) {
    if (map->operands[1 + i].slot >= 0 || params->constants[i].type != OA_NIL) return false;
  }
  return true;
}

// Turns the steps `sums = a b` and `out = f(sums)` into `out = f(a b)`, where the product applies `f` to each tile
// while that is in the cache. `index` is that of the second step, which the caller then removes.
static bool fuse_activation(oa_recording *recording, int index) {
  oa_step *product = recording->steps.items[index - 1], *map = recording->steps.items[index];
  if (!product || !launches(product, oa_kernel_gemm) || !launches(map, oa_kernel_map) || !is_unary(map)) return false;
  oa_gemm_params *gemm = (oa_gemm_params *)product->launch.params.data;
  oa_slot_view *sums = &product->operands[0], *out = &map->operands[0], *input = &map->operands[1];
  if (gemm->activation != oa_formula_copy || input->slot != sums->slot) return false;
  if (oa_is_half(sums->matrix.dtype)) return false; // eagerly, the sums are rounded before `f` sees them

  const oa_slot *between = oa_slot_in(recording, sums);
  bool no_other_reader = between->role == OA_TEMPORARY && between->first_use == index - 1 && between->last_use == index;
  bool out_is_new = oa_slot_in(recording, out)->first_use == index && !map->writing;
  bool same_layout = same_elements(&sums->matrix, &input->matrix) && same_elements(&sums->matrix, &out->matrix);
  if (!no_other_reader || !out_is_new || !same_layout) return false;

  gemm->activation = ((const oa_map_params *)map->launch.params.data)->formula;
  sums->slot = out->slot;
  return true;
}

// What is uploaded and never changed is uploaded now, once, into a storage that the slot keeps.
static bool keep_constant(oa_context *ctx, oa_recording *recording, int index) {
  const oa_step *step = recording->steps.items[index];
  oa_slot *slot = &recording->slots.items[step->operands[0].slot];
  if (step->kind != OA_UPLOAD || slot->role != OA_TEMPORARY || slot->writes > 1) return false;
  oa_device *device = slot->proxy.device;
  oa_storage *storage = oa_storage_new(ctx, device, step->launch.params.size);
  if (!storage) return false;
  device->backend->upload(ctx, storage, 0, step->launch.params.data, step->launch.params.size);
  oa_slot_pin(slot, storage);
  oa_storage_release(storage);
  return true;
}

static void remove_needless_steps(oa_context *ctx, oa_recording *recording) {
  oa_step **steps = recording->steps.items;
  for (int index = 0; index < recording->steps.count && !oa_failed(ctx); index++) {
    if (!keep_constant(ctx, recording, index) && !(index > 0 && fuse_activation(recording, index))) continue;
    oa_return_memory(ctx, steps[index], steps[index]->bytes);
    steps[index] = NULL;
  }
  int kept = 0;
  for (int index = 0; index < recording->steps.count; index++) {
    if (steps[index]) steps[kept++] = steps[index];
  }
  recording->steps.count = kept;
  oa_link_steps(recording);
}

// The free buffers, the last freed on top: it is the likeliest to be in the cache still.
typedef struct {
  int *items;
  int count;
} buffer_stack;

// A buffer that is this many times what a temporary needs is left for a larger one, which would else get a new buffer.
enum { TOO_ROOMY = 4 };

// The smallest free buffer that suits, or else a new one.
static int take_buffer(oa_context *ctx, oa_recording *recording, buffer_stack *spare, const oa_storage *need) {
  int best = -1;
  for (int i = spare->count - 1; i >= 0; i--) {
    const oa_buffer *buffer = &recording->buffers.items[spare->items[i]];
    bool fits =
        buffer->device == need->device && buffer->bytes >= need->capacity && buffer->bytes / TOO_ROOMY < need->capacity;
    if (fits && (best < 0 || buffer->bytes < recording->buffers.items[spare->items[best]].bytes)) best = i;
  }
  if (best >= 0) {
    int taken = spare->items[best];
    memmove(spare->items + best, spare->items + best + 1, (size_t)(--spare->count - best) * sizeof(int));
    return taken;
  }
  if (!OA_MAKE_ROOM(ctx, recording->buffers)) return -1;
  recording->buffers.items[recording->buffers.count] = (oa_buffer){need->device, need->capacity, NULL};
  return recording->buffers.count++;
}

static oa_slot *temporary_of(const oa_recording *recording, const oa_slot_view *view) {
  oa_slot *slot = oa_slot_in(recording, view);
  return slot && slot->role == OA_TEMPORARY ? slot : NULL;
}

// The temporary that a map reads for the last time and may overwrite as it goes, or NULL. That is safe if every operand
// in its slot lies exactly as the output will: each element is then read before it is written.
static oa_slot *overwritable_input(const oa_recording *recording, int index) {
  const oa_step *step = recording->steps.items[index];
  const oa_matrix *out = &step->operands[0].matrix;
  for (int i = 1; launches(step, oa_kernel_map) && i < step->operand_count; i++) {
    oa_slot *slot = temporary_of(recording, &step->operands[i]);
    if (!slot) continue;
    bool suits = slot->last_use == index && slot->buffer >= 0 && slot->proxy.capacity >= out->storage->capacity;
    for (int j = 1; j < step->operand_count; j++) {
      if (step->operands[j].slot == step->operands[i].slot)
        suits = suits && same_elements(&step->operands[j].matrix, out);
    }
    if (suits) return slot;
  }
  return NULL;
}

// Walks the steps in order. A temporary takes a buffer at its first use and frees it after its last. A step's operands
// all take theirs before any is freed, so no output overlaps an input, unless a map takes over its input's buffer.
static void assign_buffers(oa_context *ctx, oa_recording *recording) {
  buffer_stack spare = {oa_scratch(ctx, (size_t)recording->slots.count, sizeof(int)), 0};
  bool *holds_buffer = oa_scratch(ctx, (size_t)recording->slots.count, sizeof(bool));
  OA_EACH(slot, recording->slots) slot->buffer = -1;
  for (int index = 0; index < recording->steps.count && !oa_failed(ctx); index++) {
    const oa_step *step = recording->steps.items[index];
    for (int i = 0; i < step->operand_count; i++) {
      oa_slot *slot = temporary_of(recording, &step->operands[i]);
      if (!slot || slot->buffer >= 0) continue;
      const oa_slot *overwritten = i == 0 ? overwritable_input(recording, index) : NULL;
      if (overwritten) holds_buffer[overwritten - recording->slots.items] = false;
      slot->buffer = overwritten ? overwritten->buffer : take_buffer(ctx, recording, &spare, &slot->proxy);
      holds_buffer[step->operands[i].slot] = slot->buffer >= 0;
    }
    for (int i = 0; i < step->operand_count; i++) {
      const oa_slot *slot = temporary_of(recording, &step->operands[i]);
      if (!slot || slot->last_use != index || !holds_buffer[step->operands[i].slot]) continue;
      holds_buffer[step->operands[i].slot] = false;
      spare.items[spare.count++] = slot->buffer;
    }
  }
}

void oa_plan(oa_context *ctx, oa_recording *recording) {
  remove_needless_steps(ctx, recording);
  assign_buffers(ctx, recording);
}
