// The writes behind oa.optim, each of which happens whole or not at all: whatever can fail, such as a check or taking
// memory, comes before the first write, and nothing stops the rest. None reads back to the host.
#include "core/kernels/update.h"
#include "core/observer.h"
#include "core/ops/ops.h"

enum { PIECE = 4096 }; // elements, which one thread or workgroup measures

// What the update kernel does to one value. The output in its place is the value itself, or a dense copy.
typedef struct {
  oa_matrix *value, *outputs[OA_UPDATE_OUTPUTS], *inputs[OA_UPDATE_INPUTS], *rate;
  const oa_update_settings *settings;
} change;

static void plan_change(oa_context *ctx, change *c, oa_matrix *value) {
  ctx->frame.device = oa_device_of(value);
  c->value = value;
  c->outputs[OA_UPDATED_VALUE] = oa_dense(ctx, value);
  for (int i = 0; i < OA_UPDATE_OUTPUTS; i++) {
    if (c->outputs[i]) oa_check_device(ctx, c->outputs[i], ctx->frame.device);
    if (i < OA_UPDATE_INPUTS && c->inputs[i]) oa_check_device(ctx, c->inputs[i], ctx->frame.device);
  }
  if (c->rate) oa_check_device(ctx, c->rate, ctx->frame.device);
}

static uint64_t version_of(const oa_matrix *m) { return m ? oa_version_of(m->storage) : 0; }

static uint64_t sum_versions(const change *changes, int count) {
  uint64_t sum = 0;
  for (const change *c = changes; c < changes + count; c++) {
    sum += version_of(c->value) + version_of(c->rate);
    for (int i = 1; i < OA_UPDATE_OUTPUTS; i++) sum += version_of(c->outputs[i]);
    for (int i = 0; i < OA_UPDATE_INPUTS; i++) sum += version_of(c->inputs[i]);
  }
  return sum;
}

// Counts the writes, and says whether the changes may happen in any order. They may unless two operands share a storage
// that is written. Its version then counts twice in the sum, which so grows by more than the number of writes.
static bool begin_writes(oa_context *ctx, const change *changes, int count) {
  uint64_t expected = sum_versions(changes, count);
  bool borrowed = false; // such memory may be anyone's
  for (const change *c = changes; c < changes + count; c++) {
    oa_begin_write(ctx, c->value, OA_NO_MATRICES);
    expected += oa_elements(c->value) > 0;
    borrowed = borrowed || c->value->storage->original->give_back;
    for (int i = 1; i < OA_UPDATE_OUTPUTS; i++) {
      if (c->outputs[i]) oa_count_write(c->outputs[i]->storage);
      expected += c->outputs[i] != NULL;
    }
  }
  return !borrowed && sum_versions(changes, count) == expected;
}

// A launch needs a first value with elements, and its values agree in all but their size.
static bool can_join(const change *first, const change *next) {
  return oa_elements(first->value) > 0 && next->settings == first->settings && next->rate == first->rate &&
         oa_widened(next->value->dtype) == oa_widened(first->value->dtype);
}

static void carry_out(oa_context *ctx, const change *changes, int count) {
  oa_matrix **outputs = oa_scratch(ctx, (size_t)count * OA_UPDATE_OUTPUTS, sizeof *outputs);
  oa_matrix **inputs = oa_scratch(ctx, (size_t)count * OA_UPDATE_INPUTS + 1, sizeof *inputs);
  oa_update_params *params = oa_scratch(ctx, 1, sizeof *params + ((size_t)count + 1) * sizeof(int64_t));
  if (oa_failed(ctx)) return;
  bool independent = begin_writes(ctx, changes, count);
  oa_begin_indivisible(ctx);
  for (const change *first = changes, *c = first; first < changes + count; first = c) {
    int n = 0;
    for (; c < changes + count && (n == 0 || (independent && can_join(first, c))); c++, n++) {
      memcpy(outputs + (ptrdiff_t)n * OA_UPDATE_OUTPUTS, c->outputs, sizeof c->outputs);
      memcpy(inputs + (ptrdiff_t)n * OA_UPDATE_INPUTS, c->inputs, sizeof c->inputs);
      params->first_piece[n + 1] = params->first_piece[n] + oa_divide_up(oa_elements(c->value), OA_UPDATE_PIECE);
    }
    inputs[(ptrdiff_t)n * OA_UPDATE_INPUTS] = first->rate;
    params->settings = *first->settings;
    oa_run(ctx, oa_kernel_update, (oa_matrices){outputs, n * OA_UPDATE_OUTPUTS},
           (oa_matrices){inputs, n * OA_UPDATE_INPUTS + 1},
           (oa_params){params, sizeof *params + ((size_t)n + 1) * sizeof(int64_t)});
    for (const change *done = first; done < c; done++) {
      if (done->outputs[0] != done->value) oa_copy_into(ctx, done->value, done->outputs[0]);
    }
  }
  oa_end_indivisible(ctx);
}

// The lists have an entry for each parameter. The first five are in the order of the kernel's outputs.
enum { PARAMETERS, MOMENTA, SQUARES, MEANS, COUNTS, DIRECTIONS, RATE, FIRST_SETTING };
static const oa_argument group_fields[] = {
    OA_ARG(MATRICES, parameters), OA_OPTIONAL(MATRICES, momenta), OA_OPTIONAL(MATRICES, squares),
    OA_OPTIONAL(MATRICES, means), OA_OPTIONAL(MATRICES, counts),  OA_OPTIONAL(MATRICES, directions),
    OA_ARG(FLOAT, rate),          OA_BOOLEAN_OR(nesterov, false), OA_BOOLEAN_OR(decoupled, false),
    OA_NUMBER_OR(momentum, 0),    OA_NUMBER_OR(squareKept, 0),    OA_NUMBER_OR(dampening, 0),
    OA_NUMBER_OR(eps, 0),         OA_NUMBER_OR(weightDecay, 0),   {0},
};

typedef oa_value group_values[OA_COUNT(group_fields)];

static oa_matrix *state_of(oa_context *ctx, const oa_value *group, int list, int index) {
  if (group[list].type == OA_NIL || !OA_CHECK(ctx, index < group[list].matrices.count, "a parameter has no state")) {
    return NULL;
  }
  oa_matrix *parameter = group[PARAMETERS].matrices.items[index], *state = group[list].matrices.items[index];
  oa_dtype dtype = list == COUNTS ? OA_I32 : oa_widened(parameter->dtype);
  oa_shape shape = list == COUNTS ? OA_SHAPE(1) : parameter->shape;
  bool fits = state->dtype == dtype && oa_is_dense(state) && oa_same_shape(&state->shape, &shape);
  return OA_CHECK(ctx, fits, "the state of %s must be dense, %s and of shape %s, got %s", OA_DESCRIBE(oa_of(parameter)),
                  oa_dtype_name(dtype), OA_TEXT(shape), OA_DESCRIBE(oa_of(state)))
             ? state
             : NULL;
}

// SGD only needs to know whether a step is the first.
static oa_update_settings settings_of(oa_update_method method, const oa_value *group) {
  const oa_value *setting = group + FIRST_SETTING;
  return (oa_update_settings){method,
                              setting[0].boolean,
                              setting[1].boolean,
                              setting[2].number,
                              setting[3].number,
                              setting[4].number,
                              setting[5].number,
                              setting[6].number,
                              method == OA_SGD ? 1 : 1 << 30};
}

static void plan_step(oa_context *ctx, change *c, const oa_update_settings *settings, const oa_value *group,
                      int index) {
  oa_matrix *parameter = group[PARAMETERS].matrices.items[index], *gradient = oa_gradient_of(parameter);
  if (!OA_CHECK(ctx, gradient, "parameter %d has no gradient", index + 1)) return;
  ctx->frame.device = oa_device_of(parameter);
  *c = (change){
      .inputs = {oa_dense(ctx, oa_as(ctx, gradient, parameter->dtype)), state_of(ctx, group, DIRECTIONS, index)},
      .rate = group[RATE].matrix,
      .settings = settings};
  for (int list = MOMENTA; list <= COUNTS; list++) c->outputs[list] = state_of(ctx, group, list, index);
  plan_change(ctx, c, parameter);
}

// The kernel takes these on trust, and a script can reach an optimizer's fields.
static bool expect_group(oa_context *ctx, int64_t method, const oa_value *group) {
  const oa_matrix *rate = group[RATE].matrix;
  bool needs_momenta = method == OA_ADAM || group[FIRST_SETTING].boolean;
  bool complete = method >= OA_SGD && method <= OA_MUON && (!needs_momenta || group[MOMENTA].type != OA_NIL) &&
                  (group[SQUARES].type != OA_NIL) == (method == OA_ADAM || method == OA_RMSPROP) &&
                  (group[DIRECTIONS].type != OA_NIL) == (method == OA_MUON);
  return OA_CHECK(ctx, complete, "the state does not suit the optimizer") &&
         OA_CHECK(ctx, rate->dtype == OA_F32 && oa_elements(rate) == 1, "the rate must be one f32 element");
}

static oa_value update(oa_context *ctx, const oa_value *args) {
  ctx->frame.op = "step"; // the name that the script called
  const oa_table *tables = args[1].table;
  group_values *groups = oa_scratch(ctx, (size_t)tables->item_count, sizeof *groups);
  if (!groups) return oa_nil();
  int count = 0;
  for (int i = 0; i < tables->item_count; i++) {
    if (!oa_read_options(ctx, tables->items[i], group_fields, groups[i]) ||
        !expect_group(ctx, args[0].integer, groups[i]))
      return oa_nil();
    count += groups[i][PARAMETERS].matrices.count;
  }
  change *changes = oa_scratch(ctx, (size_t)count, sizeof *changes), *next = changes;
  oa_update_settings *settings = oa_scratch(ctx, (size_t)tables->item_count, sizeof *settings);
  for (int i = 0; changes && settings && i < tables->item_count; i++) {
    settings[i] = settings_of((oa_update_method)args[0].integer, groups[i]);
    for (int index = 0; index < groups[i][PARAMETERS].matrices.count; index++) {
      plan_step(ctx, next++, &settings[i], groups[i], index);
    }
  }
  if (!oa_failed(ctx)) carry_out(ctx, changes, count);
  return oa_nil();
}

// Makes the outputs of the length kernel; `reduced` may be NULL. An empty matrix is one piece, of length 0.
static void measure(oa_context *ctx, oa_matrix **lengths, oa_matrix **reduced, oa_dtype dtype, oa_matrices inputs,
                    int64_t piece) {
  size_t bytes = sizeof(oa_length_params) + ((size_t)inputs.count + 1) * sizeof(int64_t);
  oa_length_params *params = oa_scratch(ctx, 1, bytes);
  if (!params) return;
  params->piece = oa_max(piece, 1);
  for (int i = 0; i < inputs.count; i++) {
    params->first_piece[i + 1] =
        params->first_piece[i] + oa_max(1, oa_divide_up(oa_elements(inputs.items[i]), params->piece));
  }
  *lengths = oa_new(ctx, dtype, OA_SHAPE(params->first_piece[inputs.count]));
  if (reduced) *reduced = oa_new(ctx, dtype, OA_SHAPE(params->first_piece[inputs.count]));
  oa_run(ctx, oa_kernel_length, OA_LIST(*lengths, reduced ? *reduced : NULL), inputs, (oa_params){params, bytes});
}

// [2]: the Euclidean length of some dense matrices together, and the same times OA_LENGTH_REDUCTION.
static oa_matrix *joint_length(oa_context *ctx, const change *changes, int count) {
  oa_matrix **values = oa_scratch(ctx, (size_t)count, sizeof *values), *pieces[2] = {0}, *both = NULL;
  oa_dtype dtype = OA_F32;
  for (int i = 0; values && i < count; i++) {
    values[i] = changes[i].outputs[OA_UPDATED_VALUE];
    if (changes[i].value->dtype == OA_F64) dtype = OA_F64;
  }
  if (values) measure(ctx, &pieces[0], &pieces[1], dtype, (oa_matrices){values, count}, PIECE);
  if (pieces[0] && pieces[1]) measure(ctx, &both, NULL, dtype, (oa_matrices){pieces, 2}, oa_elements(pieces[0]));
  return both;
}

static oa_value lengths_of(oa_context *ctx, const oa_value *args) {
  change only = {0};
  plan_change(ctx, &only, args[0].matrix);
  return oa_of(joint_length(ctx, &only, 1));
}

static oa_value clip_gradient_norm(oa_context *ctx, const oa_value *args) {
  oa_matrices parameters = args[0].matrices;
  change *changes = oa_scratch(ctx, (size_t)parameters.count, sizeof *changes);
  int count = 0;
  for (int i = 0; changes && i < parameters.count; i++) {
    oa_matrix *gradient = oa_gradient_of(parameters.items[i]);
    if (gradient) plan_change(ctx, &changes[count++], gradient);
  }
  if (oa_failed(ctx)) return oa_nil();
  oa_matrix *lengths = joint_length(ctx, changes, count), *norm = oa_alias_range(ctx, lengths, 0, 0, 1);
  oa_update_settings clipping = {OA_CLIP, .limit = args[1].number};
  for (int i = 0; i < count; i++) {
    changes[i].rate = lengths;
    changes[i].settings = &clipping;
  }
  carry_out(ctx, changes, count);
  return oa_of(norm);
}

#define PRIVATE (OA_PRIVATE | OA_NO_GRADIENT)

const oa_op oa_optimizers_ops[] = {
    OA_OP("update", update, 0, PRIVATE, "One step of an optimizer.", OA_ARG(INTEGER, method), OA_ARG(TABLE, groups)),
    OA_OP("lengths", lengths_of, 0, PRIVATE, "The Euclidean length, and the same over 2^32.", OA_ARG(FLOAT, x)),
    OA_OP("clipGradNorm", clip_gradient_norm, 0, PRIVATE, "Scales gradients down to a joint norm, which it returns.",
          OA_ARG(MATRICES, parameters), OA_ARG(NUMBER, max)),
    {0},
};
