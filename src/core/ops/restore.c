// The writes behind loadStateDict, which happen all or none: whatever can fail, such as a check or taking memory, comes
// before the first write, and nothing stops the rest.
#include "core/observer.h"
#include "core/ops/ops.h"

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

const oa_op oa_restore_ops[] = {
    OA_OP("restore", restore, 0, OA_PRIVATE | OA_NO_GRADIENT,
          "Copies matrices or numbers into matrices, across devices and dtypes.", OA_ARG(MATRICES, targets),
          OA_ARG(TABLE, sources)),
    {0},
};
