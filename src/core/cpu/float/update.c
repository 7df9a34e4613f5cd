// The optimizers' steps and clipping, a tile at a time, so that every operand passes through the cache once.
//
// Every method ends with value = value * shrink - rate * direction. For the gradient g, at step t:
//
//   Adam      m = b1 m + (1 - b1) g                  direction = m / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + eps)
//             v = b2 v + (1 - b2) g^2
//   SGD       m = momentum m + (1 - dampening) g     direction = m, or g + momentum m for Nesterov's
//   RMSprop   v as in Adam, and then SGD on g / (sqrt(v) + eps)
//   Muon      m as in Adam                           the caller gives the direction
//
// Weight decay either joins g, as decay * value, or is decoupled, with shrink = 1 - rate * decay. Whatever depends only
// on t is folded into the job's factors, whenever a range meets a value with another t.
#include <float.h>

#include "core/cpu/functions.h"
#include "core/cpu/general/tiles.h"
#include "core/kernels/update.h"

// The least normal number, the largest finite one, and the largest power of two whose square is finite.
#if defined(OA_COMPUTE_F64)
static const real LEAST = DBL_MIN, MOST = DBL_MAX, SQUARABLE = 0x1p511;
#else
static const real LEAST = FLT_MIN, MOST = FLT_MAX, SQUARABLE = 0x1p63F;
#endif

typedef struct {
  const oa_launch *launch;
  oa_matrix *const *outputs, *const *inputs; // of the value in hand
  int32_t steps_taken;                       // by that value
  oa_update_method method;
  bool nesterov;
  real shrink, rate, coupled_decay, eps;
  real momentum, entering;      // momentum = momentum * this + gradient * that
  real square_kept, square_new; // likewise for the mean square, and the mean
  real root_correction;         // Adam's 1 / sqrt(1 - b2^t); `rate` holds its 1 / (1 - b1^t)
} update_job;

// A subnormal number would never decay to 0, and slows every step that meets it.
FUNCTION real flushed(real x) { return real_abs(x) < LEAST ? 0 : x; }

FUNCTION real next_square(const update_job *job, real square, real g) {
  return job->square_kept * square + job->square_new * g * g;
}

// The gradients, with SQUARABLE in the place of each finite one that would overflow its mean square. Usually none does.
static const real *bounded(const update_job *job, real *tile, const real *square, const real *g, int64_t count) {
  real_bits any_large = 0;
  for (int64_t i = 0; i < count; i++) any_large |= real_abs(g[i]) > SQUARABLE;
  for (int64_t i = 0; any_large && i < count; i++) {
    bool overflows = next_square(job, square[i], g[i]) > MOST && real_abs(g[i]) <= MOST;
    tile[i] = overflows ? R(copysign(SQUARABLE, g[i])) : g[i];
  }
  return any_large ? tile : g;
}

// Above 0 even where a square has underflowed and eps is 0.
FUNCTION real divisor(const update_job *job, real square) {
  return real_sqrt(square < LEAST ? LEAST : square) * job->root_correction + job->eps;
}

static void adam(update_job job, real *value, real *momentum, real *square, const real *gradient, int64_t count) {
  INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; i++) {
    real g = gradient[i];
    real m = flushed(momentum[i] + job.entering * (g - momentum[i])), v = next_square(&job, square[i], g);
    momentum[i] = m;
    square[i] = v < LEAST ? 0 : v;
    value[i] = value[i] * job.shrink - job.rate * m / divisor(&job, v);
  }
}

// RMSprop's direction: the gradient over the root of its mean square, or of its variance if there is a mean.
static void normalize(update_job job, real *out, real *square, real *mean, const real *gradient, int64_t count) {
  real zeros[TILE], mean_new = mean ? job.square_new : 0;
  if (!mean) mean = memset(zeros, 0, sizeof zeros);
  INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; i++) {
    real g = gradient[i], v = next_square(&job, square[i], g), m = flushed(mean[i] * job.square_kept + g * mean_new);
    square[i] = v < LEAST ? 0 : v;
    mean[i] = m;
    out[i] = g / divisor(&job, v - m * m);
  }
}

// out = a * x + b * y, or 0 where that is smaller than `least`. Either input may be `out`.
static __attribute__((noinline)) void blend(real *out, real a, const real *x, real b, const real *y, int64_t count,
                                            real least) {
  INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; i++) {
    real sum = a * x[i] + b * y[i];
    out[i] = real_abs(sum) < least ? 0 : sum;
  }
}

static real *state_at(const oa_matrix *state, int64_t offset) { return state ? (real *)oa_data(state) + offset : NULL; }

// `g` points at the gradient as each stage leaves it: in its matrix at first, and in `tile` once a stage changes it.
static void step_tile(const update_job *job, real *value, int64_t offset, int64_t count) {
  real tile[TILE], *momentum = state_at(job->outputs[OA_UPDATED_MOMENTUM], offset);
  real *square = state_at(job->outputs[OA_UPDATED_SQUARE], offset);
  const real *g = borrow(tile, job->inputs[OA_UPDATE_GRADIENT], offset, 1, count);
  if (job->coupled_decay != 0) { // 0 * inf is NaN
    blend(tile, 1, g, job->coupled_decay, value, count, 0);
    g = tile;
  }
  if (square) {
    g = bounded(job, tile, square, g, count);
    if (job->method == OA_ADAM && momentum) {
      adam(*job, value, momentum, square, g, count);
      return;
    }
    normalize(*job, tile, square, state_at(job->outputs[OA_UPDATED_MEAN], offset), g, count);
    g = tile;
  }
  if (momentum) blend(momentum, job->momentum, momentum, job->entering, g, count, LEAST);
  if (job->nesterov) blend(tile, 1, g, job->momentum, momentum, count, 0);
  const real *given = state_at(job->inputs[OA_UPDATE_DIRECTION], offset);
  const real *direction = given ? given : job->nesterov ? tile : momentum ? momentum : g;
  blend(value, job->shrink, value, -job->rate, direction, count, 0);
}

// Values of f16 or bf16 are widened into a tile, and rounded back after the step.
static void update_piece(const update_job *job, int64_t offset) {
  _Static_assert((int)OA_UPDATE_PIECE <= (int)TILE, "a piece fits a tile");
  const oa_matrix *out = job->outputs[OA_UPDATED_VALUE];
  int64_t count = oa_min(OA_UPDATE_PIECE, oa_elements(out) - offset);
  real tile[TILE], *value = (real *)borrow(tile, out, offset, 1, count);
  if (job->method == OA_CLIP) {
    real shrink = job->shrink, rate = job->rate;
    for (int64_t i = 0; i < count; i++) value[i] = value[i] * shrink * rate;
  } else {
    step_tile(job, value, offset, count);
  }
  if (value == tile) VARIANT(oa_cpu_store)(out, offset, 1, tile, count, false);
}

// Clipping multiplies by limit / (length + 1e-6), as PyTorch does, but the 1e-6 never adds more than a thousandth to a
// tiny length. A huge length may have overflowed, or its factor may underflow, so that is applied in two steps, with
// the reduced length. Says whether there is anything to clip.
static bool plan_clipping(update_job *job, const oa_matrix *lengths, double limit) {
  double length = oa_read_element(oa_data(lengths), 0, lengths->dtype).number;
  bool huge = !(length < 0x1p60);
  job->shrink = R(huge ? OA_LENGTH_REDUCTION : 1);
  job->rate = R(limit / (huge ? oa_read_element(oa_data(lengths), 1, lengths->dtype).number
                              : length + fmin(1e-6, length / 1024)));
  return !(length <= limit);
}

static const oa_matrix *rate_of(const oa_launch *launch) { return launch->inputs.items[launch->inputs.count - 1]; }

static int32_t *count_among(oa_matrix *const *outputs) {
  return outputs[OA_UPDATED_COUNT] ? oa_data(outputs[OA_UPDATED_COUNT]) : NULL;
}

static void plan_step(update_job *job, const oa_update_settings *settings, const int32_t *count) {
  job->steps_taken = count ? *count : 0;
  double rate = *(const float *)oa_data(rate_of(job->launch)), step = (double)job->steps_taken + 1;
  bool is_adam = settings->method == OA_ADAM, averages = is_adam || settings->method == OA_MUON;
  job->shrink = R(settings->decoupled ? 1 - rate * settings->weight_decay : 1);
  job->coupled_decay = R(settings->decoupled ? 0 : settings->weight_decay);
  job->rate = R(is_adam ? rate / (1 - pow(settings->momentum, step)) : rate);
  job->root_correction = R(is_adam ? 1 / sqrt(1 - pow(settings->square_kept, step)) : 1);
  job->entering = R(averages ? 1 - settings->momentum : step > 1 ? 1 - settings->dampening : 1);
}

static void update_pieces(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  update_job job = *(const update_job *)context;
  const oa_update_params *params = job.launch->params.data;
  for (int64_t piece = first; piece < end; piece++) {
    ptrdiff_t owner = oa_owner_of_piece(params->first_piece, job.launch->outputs.count / OA_UPDATE_OUTPUTS, piece);
    job.outputs = job.launch->outputs.items + owner * OA_UPDATE_OUTPUTS;
    job.inputs = job.launch->inputs.items + owner * OA_UPDATE_INPUTS;
    const int32_t *count = count_among(job.outputs);
    if (count && *count != job.steps_taken) plan_step(&job, &params->settings, count);
    update_piece(&job, (piece - params->first_piece[owner]) * OA_UPDATE_PIECE);
  }
}

void VARIANT(oa_cpu_update)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_update_params *params = launch->params.data;
  const oa_update_settings *settings = &params->settings;
  update_job job = {.launch = launch,
                    .method = settings->method,
                    .nesterov = settings->nesterov,
                    .eps = R(settings->eps),
                    .momentum = R(settings->momentum),
                    .square_kept = R(settings->square_kept),
                    .square_new = R(1 - settings->square_kept)};
  if (settings->method != OA_CLIP) {
    plan_step(&job, settings, count_among(launch->outputs.items));
  } else if (!plan_clipping(&job, rate_of(launch), settings->limit)) {
    return;
  }
  int64_t pieces = params->first_piece[launch->outputs.count / OA_UPDATE_OUTPUTS];
  oa_cpu_for(cpu, pieces, oa_cpu_grain(2 * (int64_t)OA_UPDATE_PIECE), 0, update_pieces, &job);
  for (int i = 0; i < launch->outputs.count && !oa_failed(cpu->ctx); i += OA_UPDATE_OUTPUTS) {
    int32_t *count = count_among(launch->outputs.items + i);
    if (count) *count += *count < settings->limit;
  }
}
