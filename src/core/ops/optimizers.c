// The writes behind oa.optim and loadStateDict, each of which happens whole or not at all: whatever can fail, such as a
// check or taking memory, comes before the first write, and nothing stops the rest. None reads back to the host.
#include "core/kernels/update.h"
#include "core/observer.h"
#include "core/ops/ops.h"

enum { PIECE = 4096 }; // elements, which one thread or workgroup measures

// One launch of the update kernel. Its first output is `value`, or a dense copy.
typedef struct {
  oa_matrix *value, *outputs[4], *inputs[4];
  oa_update_params params;
} change;

static void plan_change(oa_context *ctx, change *c, oa_matrix *value) {
  ctx->frame.device = oa_device_of(value);
  c->value = value;
  c->outputs[0] = oa_dense(ctx, value);
  for (int i = 0; i < 4; i++) {
    if (c->outputs[i]) oa_check_device(ctx, c->outputs[i], ctx->frame.device);
    if (c->inputs[i]) oa_check_device(ctx, c->inputs[i], ctx->frame.device);
  }
}

// The counts come last, so that a queued device waits between the two kinds of launch only once.
static void carry_out(oa_context *ctx, const change *changes, int count) {
  for (const change *c = changes; c < changes + count; c++) oa_begin_write(ctx, c->value, OA_NO_MATRICES);
  oa_begin_indivisible(ctx);
  for (const change *c = changes; c < changes + count; c++) {
    oa_run(ctx, oa_kernel_update, (oa_matrices){c->outputs, 4}, (oa_matrices){c->inputs, 4}, OA_PARAMS(c->params));
    if (c->outputs[0] != c->value) oa_copy_into(ctx, c->value, c->outputs[0]);
    for (int i = 1; i < 4; i++) {
      if (c->outputs[i]) oa_count_write(c->outputs[i]->storage);
    }
  }
  for (const change *c = changes; c < changes + count; c++) {
    if (!c->inputs[2]) continue;
    oa_update_params counting = {OA_COUNT_STEP, .limit = c->params.method == OA_SGD ? 1 : 1 << 30};
    oa_run(ctx, oa_kernel_update, OA_LIST(c->inputs[2], NULL, NULL, NULL), OA_LIST(NULL, NULL, NULL, NULL),
           OA_PARAMS(counting));
  }
  oa_end_indivisible(ctx);
}

// The lists have an entry for each parameter.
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

static void plan_step(oa_context *ctx, change *c, oa_update_method method, const oa_value *group, int index) {
  oa_matrix *parameter = group[PARAMETERS].matrices.items[index], *gradient = oa_gradient_of(parameter);
  if (!OA_CHECK(ctx, gradient, "parameter %d has no gradient", index + 1)) return;
  ctx->frame.device = oa_device_of(parameter);
  const oa_value *setting = group + FIRST_SETTING;
  *c = (change){.inputs = {oa_dense(ctx, oa_as(ctx, gradient, parameter->dtype)), group[RATE].matrix,
                           state_of(ctx, group, COUNTS, index), state_of(ctx, group, DIRECTIONS, index)},
                .params = {method, setting[0].boolean, setting[1].boolean, setting[2].number, setting[3].number,
                           setting[4].number, setting[5].number, setting[6].number, 0}};
  for (int list = MOMENTA; list <= MEANS; list++) c->outputs[list] = state_of(ctx, group, list, index);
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
  for (int i = 0; changes && i < tables->item_count; i++) {
    for (int index = 0; index < groups[i][PARAMETERS].matrices.count; index++) {
      plan_step(ctx, next++, (oa_update_method)args[0].integer, groups[i], index);
    }
  }
  if (!oa_failed(ctx)) carry_out(ctx, changes, count);
  return oa_nil();
}

static void measure(oa_context *ctx, oa_matrix *lengths, oa_matrix *reduced, oa_matrix *x, int64_t piece) {
  oa_length_params params = {oa_max(piece, 1)};
  oa_run(ctx, oa_kernel_length, OA_LIST(lengths, reduced), OA_LIST(x), OA_PARAMS(params));
}

// [2]: the Euclidean length of some dense matrices together, and the same times OA_LENGTH_REDUCTION.
static oa_matrix *joint_length(oa_context *ctx, const change *changes, int count) {
  oa_dtype dtype = OA_F32;
  int64_t total = 0, done = 0;
  for (const change *c = changes; c < changes + count; c++) {
    total += oa_divide_up(oa_elements(c->value), PIECE);
    if (c->value->dtype == OA_F64) dtype = OA_F64;
  }
  oa_matrix *pieces[] = {oa_new(ctx, dtype, OA_SHAPE(total)), oa_new(ctx, dtype, OA_SHAPE(total))};
  for (const change *c = changes; c < changes + count; c++) {
    int64_t own = oa_divide_up(oa_elements(c->value), PIECE);
    measure(ctx, oa_alias_range(ctx, pieces[0], 0, done, own), oa_alias_range(ctx, pieces[1], 0, done, own),
            c->outputs[0], PIECE);
    done += own;
  }
  oa_matrix *both = oa_new(ctx, dtype, OA_SHAPE(2));
  for (int i = 0; i < 2; i++) measure(ctx, oa_alias_range(ctx, both, 0, i, 1), NULL, pieces[i], total);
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
  for (int i = 0; i < count; i++) {
    changes[i].inputs[1] = lengths;
    changes[i].params = (oa_update_params){OA_CLIP, .limit = args[1].number};
  }
  carry_out(ctx, changes, count);
  return oa_of(norm);
}

// A source's way into its target: the source itself, then what it is copied to on each device that it passes.
typedef struct {
  oa_matrix *stops[4];
  int count;
} route;

// The memory that all routes share on a device, with room for the largest matrix.
typedef struct waypoint {
  oa_matrix *bytes;
  struct waypoint *next;
} waypoint;

static void add_stop(oa_context *ctx, route *r, waypoint **known, oa_device *device, oa_dtype dtype, size_t room) {
  while (*known && oa_device_of((*known)->bytes) != device) known = &(*known)->next;
  ctx->frame.device = device;
  oa_matrix *bytes = *known ? (*known)->bytes : oa_new(ctx, OA_U8, OA_SHAPE((int64_t)room));
  if (!*known && (*known = oa_scratch(ctx, 1, sizeof **known))) (*known)->bytes = bytes;
  oa_matrix *stop = r->stops[r->count++] = oa_alias(ctx, bytes);
  if (!stop) return;
  stop->dtype = dtype;
  stop->shape.size[0] = oa_elements(r->stops[0]);
  r->stops[r->count - 1] = oa_alias_reshaped(ctx, stop, r->stops[0]->shape);
}

// Casts happen on the CPU if either end is there, as it alone has every dtype.
static oa_dtype travelling_dtype(const oa_context *ctx, const oa_matrix *target, const oa_matrix *source) {
  return oa_device_of(source) == ctx->cpu ? target->dtype : source->dtype;
}

static bool is_overwritten(const oa_matrix *source, oa_matrices targets, int own) {
  for (int i = 0; i <= own; i++) {
    const oa_matrix *target = targets.items[i];
    bool itself = i == own && target->offset == source->offset && oa_is_dense(target) && oa_is_dense(source);
    if (target->storage->original == source->storage->original && !itself) return true;
  }
  return false;
}

static void follow(oa_context *ctx, const route *r, oa_matrix *target) {
  for (int i = 1; i < r->count && oa_elements(target) > 0 && !oa_failed(ctx); i++) {
    if (i == 1) oa_copy_into(ctx, r->stops[1], r->stops[0]);
    if (i > 1) oa_transfer(ctx, r->stops[i], r->stops[i - 1]);
  }
  oa_copy_into(ctx, target, r->stops[r->count - 1]);
}

// The CPU's threads keep the working memory of a cast, so one that is large enough for several leaves none to be taken.
static void reserve_working_memory(oa_context *ctx) {
  ctx->frame.device = ctx->cpu;
  oa_cast(ctx, oa_alias_broadcast(ctx, oa_zeros(ctx, OA_F32, OA_SHAPE(1)), OA_SHAPE(1 << 14)), OA_F16);
}

static oa_value restore(oa_context *ctx, const oa_value *args) {
  ctx->frame.op = "loadStateDict";
  oa_matrices targets = args[0].matrices;
  const oa_value *sources = args[1].table->items;
  if (args[1].table->item_count != targets.count) return OA_REFUSE(ctx, "each target needs one source");
  size_t room = 0;
  int copies = 0;
  for (int i = 0; i < targets.count; i++) {
    const oa_matrix *target = targets.items[i], *source = oa_matrix_in(sources[i]);
    if (source ? !oa_same_shape(&source->shape, &target->shape) : !oa_is_number(sources[i])) {
      return OA_REFUSE(ctx, "%s cannot take %s", OA_DESCRIBE(oa_of(targets.items[i])), OA_DESCRIBE(sources[i]));
    }
    copies += source && oa_elements(source) > 1;
    if (!source || oa_device_of(source) == oa_device_of(target)) continue;
    room = (size_t)oa_max((int64_t)room,
                          oa_elements(source) * (int64_t)oa_dtype_size(travelling_dtype(ctx, target, source)));
  }
  route *routes = oa_scratch(ctx, (size_t)targets.count, sizeof *routes);
  waypoint *waypoints = NULL;
  for (int i = 0; i < targets.count && !oa_failed(ctx); i++) {
    oa_matrix *source = oa_matrix_in(sources[i]);
    if (!source) continue;
    oa_device *from = ctx->frame.device = oa_device_of(source), *to = oa_device_of(targets.items[i]);
    routes[i] = (route){{is_overwritten(source, targets, i) ? oa_copy(ctx, source) : source}, 1};
    if (from == to) continue;
    oa_dtype dtype = travelling_dtype(ctx, targets.items[i], source);
    oa_device *way[] = {from, ctx->cpu, to};
    for (int stop = 0; stop < 3 && !oa_failed(ctx); stop++) {
      if (stop == 0 || way[stop] != way[stop - 1]) add_stop(ctx, &routes[i], &waypoints, way[stop], dtype, room);
    }
  }
  if (copies > 1) reserve_working_memory(ctx);
  if (room > 0 && !ctx->observer) oa_devices_sync(ctx); // or a download might report an earlier op's fault halfway
  for (int i = 0; i < targets.count; i++) oa_begin_write(ctx, targets.items[i], OA_NO_MATRICES);
  oa_begin_indivisible(ctx);
  for (int i = 0; i < targets.count && !oa_failed(ctx); i++) {
    if (routes[i].count > 0) follow(ctx, &routes[i], targets.items[i]);
    if (routes[i].count == 0) oa_fill(ctx, targets.items[i], sources[i]);
  }
  oa_end_indivisible(ctx);
  return oa_nil();
}

#define PRIVATE (OA_PRIVATE | OA_NO_GRADIENT)

const oa_op oa_optimizers_ops[] = {
    OA_OP("update", update, 0, PRIVATE, "One step of an optimizer.", OA_ARG(INTEGER, method), OA_ARG(TABLE, groups)),
    OA_OP("lengths", lengths_of, 0, PRIVATE, "The Euclidean length, and the same over 2^32.", OA_ARG(FLOAT, x)),
    OA_OP("clipGradNorm", clip_gradient_norm, 0, PRIVATE, "Scales gradients down to a joint norm, which it returns.",
          OA_ARG(MATRICES, parameters), OA_ARG(NUMBER, max)),
    OA_OP("restore", restore, 0, PRIVATE, "Copies matrices or numbers into matrices, across devices and dtypes.",
          OA_ARG(MATRICES, targets), OA_ARG(TABLE, sources)),
    {0},
};
