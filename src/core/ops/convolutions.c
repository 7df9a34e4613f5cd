// Convolutions. A transposed one is the data gradient of a plain one, and that gradient is itself a few plain ones.
#include "core/ops/windows.h"

// A plain convolution from `source` to `result`; a transposed one runs the other way.
typedef struct {
  oa_window window;
  oa_shape source, result; // [N, G * C, H, W] and [N, G * O, H', W']
  oa_shape weight;         // [G, O, C, Kh, Kw]
  bool transposed;
} convolution;

// These three track nothing and take operands of any shape with the right elements.

static oa_matrix *shaped(oa_context *ctx, const oa_matrix *x, oa_shape shape) {
  return oa_reshape(ctx, oa_alias(ctx, x), shape);
}

static oa_matrix *source_to_result(oa_context *ctx, const convolution *c, oa_matrix *x, oa_matrix *w, oa_matrix *bias) {
  oa_matrix *y = oa_new(ctx, x->dtype, c->result);
  oa_run(ctx, oa_kernel_convolve, OA_LIST(y),
         OA_LIST(shaped(ctx, x, c->source), oa_regroup(ctx, oa_alias(ctx, w), c->weight), oa_dense(ctx, bias)),
         OA_PARAMS(c->window));
  return y;
}

static oa_matrix *weight_gradient(oa_context *ctx, const convolution *c, oa_matrix *source, oa_matrix *result) {
  if (oa_elements(source) == 0) return oa_zeros(ctx, source->dtype, c->weight);
  oa_matrix *dw = oa_new(ctx, source->dtype, c->weight);
  oa_run(ctx, oa_kernel_convolve_weight_backward, OA_LIST(dw),
         OA_LIST(shaped(ctx, source, c->source), shaped(ctx, result, c->result)), OA_PARAMS(c->window));
  return dw;
}

// Taps that lie a whole number of strides apart read the same positions of the source: a phase. Going back from the
// result to one phase is a convolution of stride 1 with those taps in reverse, so no product involves an inserted zero.
typedef struct {
  oa_window_axis window;
  int64_t last_tap;
  int64_t first, count; // the positions first, first + stride, ...
} phase;

// The distance between the taps of a phase, which is also the most phases that have any.
static int64_t tap_period(const oa_window_axis *axis) {
  int64_t divisor = axis->stride;
  for (int64_t rest = axis->dilation, next; rest > 0; divisor = rest, rest = next) next = divisor % rest;
  return axis->stride / divisor;
}

static int64_t count_phases(const oa_window_axis *axis) { return oa_min(axis->taps, tap_period(axis)); }

static phase phase_of(const oa_window_axis *axis, int64_t first_tap, int64_t length) {
  int64_t period = tap_period(axis), taps = oa_divide_up(axis->taps - first_tap, period);
  int64_t last_tap = first_tap + (taps - 1) * period, reach = last_tap * axis->dilation - axis->before;
  int64_t first = (reach % axis->stride + axis->stride) % axis->stride;
  return (phase){{taps, 1, axis->dilation / (axis->stride / period), (reach - first) / axis->stride},
                 last_tap,
                 first,
                 oa_divide_up(length - first, axis->stride)};
}

static void keep_every(oa_matrix *view, int axis, int64_t first, int64_t step, int64_t count) {
  view->offset += first * view->stride[axis];
  view->stride[axis] *= count > 1 ? step : 1;
  view->shape.size[axis] = count;
}

static void convolve_phase(oa_context *ctx, const convolution *c, const phase phases[2], oa_matrix *x,
                           oa_matrix *const inputs[3]) {
  oa_matrix *positions = oa_alias(ctx, x), *taps = oa_alias_swapped(ctx, inputs[1], 1, 2);
  for (int i = 0; i < 2 && !oa_failed(ctx); i++) {
    const oa_window_axis *axis = i == 0 ? &c->window.down : &c->window.across;
    keep_every(positions, 2 + i, phases[i].first, axis->stride, phases[i].count);
    keep_every(taps, 3 + i, phases[i].last_tap, -tap_period(axis), phases[i].window.taps);
  }
  oa_window window = {phases[0].window, phases[1].window};
  oa_run(ctx, oa_kernel_convolve, OA_LIST(positions), OA_LIST(inputs[0], taps, inputs[2]), OA_PARAMS(window));
}

static oa_matrix *result_to_source(oa_context *ctx, const convolution *c, oa_matrix *y, oa_matrix *w, oa_matrix *bias) {
  const oa_window_axis *down = &c->window.down, *across = &c->window.across;
  oa_matrix *x = oa_new(ctx, y->dtype, c->source);
  oa_matrix *inputs[] = {shaped(ctx, y, c->result), oa_regroup(ctx, oa_alias(ctx, w), c->weight), oa_dense(ctx, bias)};
  if (count_phases(down) < down->stride || count_phases(across) < across->stride) { // some positions meet no tap
    oa_value rest = bias ? oa_of(shaped(ctx, bias, OA_SHAPE(c->source.size[1], 1, 1))) : oa_integer(0);
    oa_evaluate_into(ctx, x, oa_formula_copy, rest, oa_nil(), oa_nil());
  }
  int64_t columns = count_phases(across);
  for (int64_t i = 0; i < count_phases(down) * columns && !oa_failed(ctx); i++) {
    oa_frame enclosing = ctx->frame;
    phase phases[] = {phase_of(down, i / columns, c->source.size[2]), phase_of(across, i % columns, c->source.size[3])};
    if (phases[0].count > 0 && phases[1].count > 0) convolve_phase(ctx, c, phases, x, inputs);
    oa_leave(ctx, enclosing);
  }
  return x;
}

// The op's own view: from x to y, whichever of the two is the source.

// In the rank of the op's operands.
static oa_shape output_shape(const convolution *c, int rank) {
  oa_shape shape = c->transposed ? c->source : c->result;
  return rank == 3 ? oa_shape_without(shape, 2) : shape;
}

static oa_matrix *to_data(oa_context *ctx, const convolution *c, oa_matrix *dy, oa_matrix *w) {
  return oa_failed(ctx) ? NULL : (c->transposed ? source_to_result : result_to_source)(ctx, c, dy, w, NULL);
}

static oa_matrix *to_weight(oa_context *ctx, const convolution *c, oa_matrix *x, oa_matrix *dy) {
  return oa_failed(ctx) ? NULL : c->transposed ? weight_gradient(ctx, c, dy, x) : weight_gradient(ctx, c, x, dy);
}

static oa_matrix *to_bias(oa_context *ctx, oa_matrix *dy) {
  if (oa_failed(ctx)) return NULL;
  return oa_regroup(ctx, oa_reduce(ctx, OA_SUM, dy, OA_ALL_AXES(dy) & ~2U), OA_SHAPE(oa_size(dy, 1)));
}

static void convolution_gradient(oa_context *ctx, const oa_backward *pass) {
  oa_matrix *dy = oa_dense(ctx, pass->dy[0]);
  if (oa_wanted(pass, 2)) pass->dx[2] = to_bias(ctx, dy);
  if (oa_wanted(pass, 1)) pass->dx[1] = to_weight(ctx, pass->params, pass->saved[0], dy);
  if (oa_wanted(pass, 0)) pass->dx[0] = to_data(ctx, pass->params, dy, pass->saved[1]);
}

// Planning

enum { PLANAR = 0, LINEAR = 1, TRANSPOSED = 2, RECTIFIED = 4 }; // bits of a row's variant

static int rank_of_operands(const oa_context *ctx) { return ctx->frame.variant & LINEAR ? 3 : 4; }

// As the caller gave them; nil for what an op does not take.
typedef struct {
  oa_value stride, padding, dilation, groups;
  oa_value output_padding; // more positions at the end of a transposed convolution's result
} settings;

static int64_t transposed_length(oa_context *ctx, const oa_window_axis *axis, int64_t after, int64_t extra,
                                 int64_t length) {
  double bound = (double)length * (double)axis->stride + (double)axis->taps * (double)axis->dilation;
  if (oa_failed(ctx) ||
      !OA_CHECK(ctx, bound + (double)axis->before + (double)after < 0x1p60, "the result would be too large") ||
      !OA_CHECK(ctx, extra < oa_max(axis->stride, axis->dilation),
                "the output padding, %" PRId64 ", must be below the stride, %" PRId64 ", or the dilation, %" PRId64,
                extra, axis->stride, axis->dilation)) {
    return 1;
  }
  int64_t full = (length - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1 + extra;
  if (full <= axis->before + after)
    oa_fail(ctx, "a padding of %" PRId64 " leaves nothing of an axis of size %" PRId64, axis->before, full);
  return full - axis->before - after;
}

static bool check_channels(oa_context *ctx, const oa_shape *x, const oa_matrix *w, int64_t groups, bool transposed) {
  int rank = rank_of_operands(ctx);
  if (!oa_expect_images(ctx, "x", x, rank) || !oa_expect_rank(ctx, "w", w, rank, rank) ||
      !oa_expect_at_least(ctx, "groups", groups, 1) ||
      !OA_CHECK(ctx, oa_size(w, 0) % groups == 0 && oa_elements(w) > 0,
                "w of shape %s cannot be split into %" PRId64 " non-empty groups", OA_TEXT(w->shape), groups)) {
    return false;
  }
  int64_t channels = transposed ? oa_size(w, 0) : groups * oa_size(w, 1);
  return OA_CHECK(ctx, x->size[1] == channels, "x of shape %s must have %" PRId64 " channel%s to fit w of shape %s",
                  OA_TEXT(*x), channels, channels == 1 ? "" : "s", OA_TEXT(w->shape));
}

static bool plan(oa_context *ctx, convolution *c, const oa_shape *x, const oa_matrix *w, settings given) {
  int64_t groups = given.groups.type == OA_NIL ? 1 : given.groups.integer;
  c->transposed = ctx->frame.variant & TRANSPOSED;
  if (!check_channels(ctx, x, w, groups, c->transposed)) return false;
  oa_shape sizes = oa_image_shape(w->shape);
  oa_padded_window padded = oa_read_window(ctx, x->rank - 2, oa_nil(), given.stride, given.dilation, given.padding);
  padded.window.down.taps = sizes.size[2];
  padded.window.across.taps = sizes.size[3];
  c->weight = OA_SHAPE(groups, sizes.size[0] / groups, sizes.size[1], sizes.size[2], sizes.size[3]);
  c->source = oa_image_shape(*x);
  if (c->transposed) {
    oa_padded_window extra = oa_read_window(ctx, 2, oa_nil(), oa_nil(), oa_nil(), given.output_padding);
    c->source.size[1] = groups * sizes.size[1];
    c->source.size[2] = transposed_length(ctx, &padded.window.down, padded.below, extra.below, x->size[2]);
    c->source.size[3] = transposed_length(ctx, &padded.window.across, padded.right, extra.right, x->size[3]);
  }
  c->result = oa_shape_with(oa_place_windows(ctx, &padded, c->source), 1, sizes.size[0]);
  // An output padding of a stride or more leaves room for windows that x has no positions for.
  if (c->transposed) c->result = oa_image_shape(*x);
  c->window = padded.window;
  return !oa_failed(ctx);
}

// Ops

// Reads the arguments (stride, padding) and `third`: in one dimension the dilation, in two the groups.
static settings settings_from(const oa_context *ctx, const oa_value *args, const oa_value *third) {
  settings given = {.stride = args[0], .padding = args[1]};
  if (!(ctx->frame.variant & TRANSPOSED)) *(ctx->frame.variant & LINEAR ? &given.dilation : &given.groups) = *third;
  return given;
}

static oa_value convolve_with(oa_context *ctx, const oa_value *args, settings given) {
  oa_matrix *x = args[0].matrix, *w = args[1].matrix, *bias = args[2].matrix;
  convolution c;
  if (!plan(ctx, &c, &x->shape, w, given)) return oa_nil();
  oa_shape shape = output_shape(&c, x->shape.rank);
  oa_expect_shape(ctx, "b", bias, OA_SHAPE(shape.size[1]));
  oa_matrix *y = oa_regroup(ctx, (c.transposed ? result_to_source : source_to_result)(ctx, &c, x, w, bias), shape);
  y = oa_track(ctx, convolution_gradient, OA_LIST(y), OA_LIST(x, w, bias),
               OA_LIST(w->node ? x : NULL, x->node ? w : NULL), OA_PARAMS(c));
  return oa_of(ctx->frame.variant & RECTIFIED ? oa_unary(ctx, oa_formula_relu, y) : y);
}

static oa_value convolve(oa_context *ctx, const oa_value *args) {
  return convolve_with(ctx, args, settings_from(ctx, args + 3, args + 5));
}

static oa_value convolve_for_module(oa_context *ctx, const oa_value *args) {
  return convolve_with(ctx, args, (settings){args[3], args[4], args[5], args[6], args[7]});
}

static oa_value data_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *dy = args[0].matrix, *w = args[1].matrix;
  bool linear = ctx->frame.variant & LINEAR; // its dilation comes before the shape
  const oa_shape *shape = args[linear ? 5 : 4].shape;
  convolution c;
  if (!plan(ctx, &c, shape, w, settings_from(ctx, args + 2, args + (linear ? 4 : 5)))) return oa_nil();
  oa_expect_shape(ctx, "dy", dy, output_shape(&c, shape->rank));
  return oa_of(oa_regroup(ctx, to_data(ctx, &c, dy, w), *shape));
}

static oa_value weight_backward(oa_context *ctx, const oa_value *args) {
  oa_matrix *x = args[0].matrix, *dy = args[1].matrix, *w = args[2].matrix;
  convolution c;
  if (!plan(ctx, &c, &x->shape, w, settings_from(ctx, args + 3, args + 5))) return oa_nil();
  oa_expect_shape(ctx, "dy", dy, output_shape(&c, x->shape.rank));
  oa_matrix *dw = oa_regroup(ctx, to_weight(ctx, &c, x, dy), w->shape);
  return OA_FIELDS(ctx, {"dWeight", oa_of(dw)}, {"dBias", oa_of(to_bias(ctx, dy))});
}

#define LAYER OA_ARG(FLOAT, x), OA_ARG(FLOAT, w), OA_OPTIONAL(FLOAT, b)
#define STEPS OA_ARG(INTEGER, s), OA_ARG(INTEGER, p)
#define LINEAR_LAYER LAYER, OA_INTEGER_OR(s, 1), OA_INTEGER_OR(p, 0), OA_INTEGER_OR(d, 1)
#define TO_DATA OA_ARG(FLOAT, dy), OA_ARG(FLOAT, w), STEPS
#define TO_WEIGHT OA_ARG(FLOAT, x), OA_ARG(FLOAT, dy), OA_ARG(FLOAT, w), STEPS
#define GROUPS OA_INTEGER_OR(groups, 1)
#define MODULE                                                                                                         \
  LAYER, OA_ARG(ANY, stride), OA_ARG(ANY, padding), OA_ARG(ANY, dilation), GROUPS, OA_OPTIONAL(ANY, outputPadding)

enum { BACKWARD = OA_WIDEN | OA_NO_GRADIENT, FOR_MODULE = OA_WIDEN | OA_PRIVATE };

const oa_op oa_convolutions_ops[] = {
    OA_OP("conv1dGemm", convolve, LINEAR, OA_WIDEN,
          "The convolution of sequences. x [N, C, L] and w [O, C, K] give [N, O, L']; s, p and d are the stride, "
          "padding and dilation.",
          LINEAR_LAYER),
    OA_OP("conv1dReluGemm", convolve, LINEAR | RECTIFIED, OA_WIDEN, "relu(conv1dGemm(...)).", LINEAR_LAYER),
    OA_OP("conv1dBwdData", data_backward, LINEAR, BACKWARD, "The gradient of conv1dGemm to x.", TO_DATA,
          OA_ARG(INTEGER, d), OA_ARG(SHAPE, shape)),
    OA_OP("conv1dBwdWeight", weight_backward, LINEAR, BACKWARD, "The gradients {dWeight, dBias} of conv1dGemm.",
          TO_WEIGHT, OA_ARG(INTEGER, d)),
    OA_OP("conv2d", convolve, PLANAR, OA_WIDEN,
          "The convolution of images. x [N, C, H, W] and w [O, C / groups, Kh, Kw] give [N, O, H', W']; s and p are "
          "the stride and padding.",
          LAYER, STEPS, GROUPS),
    OA_OP("conv2dBwdData", data_backward, PLANAR, BACKWARD, "The gradient of conv2d to x.", TO_DATA,
          OA_ARG(SHAPE, shape), GROUPS),
    OA_OP("conv2dBwdWeight", weight_backward, PLANAR, BACKWARD, "The gradients {dWeight, dBias} of conv2d.", TO_WEIGHT,
          GROUPS),
    OA_OP("convTranspose2d", convolve, TRANSPOSED, OA_WIDEN,
          "The transposed convolution of images. x [N, C, H, W] and w [C, O, Kh, Kw] give [N, O, (H - 1) s - 2 p + Kh, "
          "(W - 1) s - 2 p + Kw].",
          LAYER, STEPS),
    OA_OP("convTranspose2dBwdData", data_backward, TRANSPOSED, BACKWARD, "The gradient of convTranspose2d to x.",
          TO_DATA, OA_ARG(SHAPE, shape)),
    OA_OP("convTranspose2dBwdWeight", weight_backward, TRANSPOSED, BACKWARD,
          "The gradients {dWeight, dBias} of convTranspose2d.", TO_WEIGHT),
    OA_OP("nn.Conv1d", convolve_for_module, LINEAR, FOR_MODULE, "conv1dGemm with groups.", MODULE),
    OA_OP("nn.Conv2d", convolve_for_module, PLANAR, FOR_MODULE, "conv2d with settings per axis.", MODULE),
    OA_OP("nn.ConvTranspose2d", convolve_for_module, TRANSPOSED, FOR_MODULE, "convTranspose2d with settings per axis.",
          MODULE),
    {0},
};
