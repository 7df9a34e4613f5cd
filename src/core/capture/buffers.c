// Lets temporaries that are never needed together share a buffer.
#include "core/capture/plan.h"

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

// Threads share out a matrix in the order of its memory, and a line that another core holds is slow to write. In the
// middle of a larger buffer, most of each thread's share lies where its share of the last tenant did.
static size_t margin_in(const oa_context *ctx, const oa_buffer *buffer, const oa_storage *need) {
  enum { LINE = 64 };
  return buffer->device == ctx->cpu ? (buffer->bytes - need->capacity) / 2 / LINE * LINE : 0;
}

static oa_slot *temporary_of(const oa_recording *recording, const oa_slot_view *view) {
  oa_slot *slot = oa_slot_in(recording, view);
  return slot && slot->role == OA_TEMPORARY ? slot : NULL;
}

// Whether a program is done reading one register by the time that it first writes another.
static bool reads_before_writing(const oa_program *program, int read, int written) {
  bool has_written = false;
  for (const oa_instruction *at = program->code; at < program->code + program->length; at++) {
    if (has_written && memchr(at->operands, read, sizeof at->operands)) return false;
    has_written = has_written || at->result == written;
  }
  return true;
}

// Whether a map or chain may write that output over the temporary as it goes. Every operand in the temporary's slot
// must lie exactly as the output will: each element is then read before it is written.
static bool can_overwrite(const oa_step *map, int output, int slot) {
  const oa_shape *shape = &map->operands[0].matrix.shape;
  oa_slot_view out = oa_walk_of(&map->operands[output], shape);
  for (int i = 0; i < map->operand_count; i++) {
    if (i != output && map->operands[i].slot == map->operands[output].slot) return false;
    if (map->operands[i].slot != slot) continue;
    oa_slot_view input = oa_walk_of(&map->operands[i], shape);
    input.slot = out.slot;
    if (i < map->launch.outputs.count || !oa_same_walk(&input, &out) ||
        (oa_launches(map, oa_kernel_chain) && !reads_before_writing(map->launch.params.data, i, output)))
      return false;
  }
  return true;
}

// The number of a slot that a map reads for the last time, and whose buffer can go to that output; or -1.
static int overwritable_input(const oa_recording *recording, int index, int output, const bool *holds_buffer) {
  const oa_step *step = recording->steps.items[index];
  const bool is_map = oa_launches(step, oa_kernel_map) || oa_launches(step, oa_kernel_chain);
  if (!is_map || output >= step->launch.outputs.count) return -1;
  for (int i = step->launch.outputs.count; i < step->operand_count; i++) {
    const oa_slot *slot = temporary_of(recording, &step->operands[i]);
    if (slot && slot->last_use == index && holds_buffer[step->operands[i].slot] &&
        slot->proxy.capacity >= step->operands[output].matrix.storage->capacity &&
        can_overwrite(step, output, step->operands[i].slot))
      return step->operands[i].slot;
  }
  return -1;
}

// Walks the steps in order. A temporary takes a buffer at its first use and frees it after its last. A step's operands
// all take theirs before any is freed, so no output overlaps an input, unless a map takes over its input's buffer.
void oa_assign_buffers(oa_context *ctx, oa_recording *recording) {
  buffer_stack spare = {oa_scratch(ctx, (size_t)recording->slots.count, sizeof(int)), 0};
  bool *holds_buffer = oa_scratch(ctx, (size_t)recording->slots.count, sizeof(bool));
  OA_EACH(slot, recording->slots) slot->buffer = -1;
  for (int index = 0; index < recording->steps.count && !oa_failed(ctx); index++) {
    const oa_step *step = recording->steps.items[index];
    for (int i = 0; i < step->operand_count; i++) {
      oa_slot *slot = temporary_of(recording, &step->operands[i]);
      if (!slot || slot->buffer >= 0) continue;
      int overwritten = overwritable_input(recording, index, i, holds_buffer);
      if (overwritten >= 0) {
        holds_buffer[overwritten] = false;
        slot->buffer = recording->slots.items[overwritten].buffer;
        slot->margin = recording->slots.items[overwritten].margin;
      } else if ((slot->buffer = take_buffer(ctx, recording, &spare, &slot->proxy)) >= 0) {
        slot->margin = margin_in(ctx, &recording->buffers.items[slot->buffer], &slot->proxy);
      }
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
