// Launches the Mamba-3 recurrence. All chunks run at once; only the passing of states between them is sequential.
#include "core/kernels/ssm.h"

#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_ssm_weights, oa_shader_ssm_angles, oa_shader_ssm_rotate, oa_shader_ssm_states,
    oa_shader_ssm_scores, oa_shader_ssm_mix, oa_shader_ssm_weights_backward, oa_shader_ssm_rotate_backward,
    oa_shader_ssm_angles_backward;

enum { LOOPS_PER_SQUARE = 220, MOST_STEPS_PER_DISPATCH = 1024 };

typedef struct {
  oa_gpu *gpu;
  oa_matrix *const *inputs;
  oa_ssm_params sizes;
  int64_t chunk_tokens, chunk_rows, chunks;
  int64_t items, places; // B H, and B L H
  oa_matrix *weights, *theta, *q, *k, *states, *scores, *mixing;
} scan;

// What one dispatch does; each shader says what it makes of these.
typedef struct {
  bool reverse, keys;
  int64_t first_step, end_step;
} task;

// The shader's Arguments are the addresses of `written` and then of `read`.
static void run_task(const scan *s, oa_gpu_dispatch dispatch, task t, oa_matrices written, oa_matrices read) {
  oa_address addresses[OA_GPU_ARGUMENT_BYTES / sizeof(oa_address)] = {0};
  for (int i = 0; i < written.count; i++) addresses[i] = oa_gpu_writes(s->gpu, written.items[i]);
  for (int i = 0; i < read.count; i++) addresses[written.count + i] = oa_gpu_reads(s->gpu, read.items[i]);
  const oa_ssm_params *z = &s->sizes;
  const struct oa_gpu_ssm_table table = {z->batch,     z->length,     z->heads,     z->groups,       z->rank,
                                         z->head_size, z->state_size, z->angles,    s->chunk_tokens, s->chunks,
                                         t.reverse,    t.keys,        t.first_step, t.end_step};
  dispatch.arguments = OA_PARAMS(addresses);
  dispatch.table = OA_PARAMS(table);
  oa_gpu_run(s->gpu, &dispatch);
}

static void run(const scan *s, oa_gpu_dispatch dispatch, oa_matrices written, oa_matrices read) {
  run_task(s, dispatch, (task){0}, written, read);
}

static int64_t squares(int64_t extent) { return oa_divide_up(extent, OA_GPU_SSM_SIDE); }

// For a stack of `count` results [rows, columns], each of which takes products of `depth` squares in all.
static oa_gpu_dispatch by_squares(const oa_gpu_shader *shader, int64_t count, int64_t rows, int64_t columns,
                                  int64_t depth) {
  return (oa_gpu_dispatch){.shader = shader,
                           .groups = count * squares(rows) * squares(columns),
                           .threads = OA_GPU_SSM_THREADS,
                           .loops = (depth + 1) * LOOPS_PER_SQUARE,
                           .work = (depth + 1) * 32 * OA_GPU_SSM_SIDE};
}

static oa_matrix *new_per_place(const scan *s, int64_t rows, int64_t width) {
  return oa_new(s->gpu->ctx, OA_F32, OA_SHAPE(s->sizes.batch, s->sizes.length, s->sizes.heads, rows, width));
}

static oa_matrix *new_per_chunk(const scan *s, int64_t rows, int64_t columns) {
  return oa_new(s->gpu->ctx, OA_F32, OA_SHAPE(s->items, s->chunks, rows, columns));
}

static void sum_angles(const scan *s, oa_matrix *theta, oa_matrix *initial, bool reverse) {
  int64_t slices = OA_GPU_THREADS / OA_GPU_SSM_ANGLES, loops = 2 * oa_divide_up(s->sizes.length, slices) + slices + 4;
  run_task(s,
           (oa_gpu_dispatch){.shader = &oa_shader_ssm_angles,
                             .groups = s->items * oa_divide_up(s->sizes.angles, OA_GPU_SSM_ANGLES),
                             .loops = loops,
                             .work = 20 * loops},
           (task){.reverse = reverse}, OA_LIST(theta), OA_LIST(s->inputs[OA_SSM_ANGLE], s->inputs[OA_SSM_DT], initial));
}

// The state before each chunk, or in reverse the gradient of the one after each; NULL if there is only a zero one.
// `initial` has an entry per oa_ssm_state, and `final` comes with them.
static oa_matrix *pass_states(const scan *s, oa_matrix *values, oa_matrix *keys, oa_matrix *const *initial,
                              oa_matrix *final, bool reverse) {
  int64_t steps = final ? s->chunks : s->chunks - 1, depth = squares(s->chunk_rows);
  if (steps == 0) return NULL;
  int64_t most = oa_max(oa_min(s->gpu->loop_budget / LOOPS_PER_SQUARE / depth - 3, MOST_STEPS_PER_DISPATCH), 1);
  oa_matrix *states = new_per_chunk(s, s->sizes.head_size, s->sizes.state_size);
  for (task t = {.reverse = reverse}; t.first_step < steps; t.first_step = t.end_step) {
    t.end_step = oa_min(t.first_step + most, steps);
    oa_gpu_dispatch dispatch = by_squares(&oa_shader_ssm_states, s->items, s->sizes.head_size, s->sizes.state_size,
                                          (t.end_step - t.first_step + 1) * depth);
    run_task(s, dispatch, t, OA_LIST(states, final),
             OA_LIST(values, keys, s->weights, initial[OA_SSM_STATE], initial[OA_SSM_LAST_V], initial[OA_SSM_LAST_KEY],
                     s->inputs[OA_SSM_PREVIOUS]));
  }
  return states;
}

// Returns the weighted product, and fills in `raw` unless that is NULL.
static oa_matrix *score(const scan *s, oa_matrix *raw, oa_matrix *left, oa_matrix *right, bool keys) {
  oa_matrix *weighted = new_per_chunk(s, s->chunk_rows, s->chunk_rows);
  oa_gpu_dispatch dispatch = by_squares(&oa_shader_ssm_scores, s->items * s->chunks, s->chunk_rows, s->chunk_rows,
                                        squares(keys ? s->sizes.state_size : s->sizes.head_size));
  run_task(s, dispatch, (task){.keys = keys}, OA_LIST(weighted, raw),
           OA_LIST(left, right, s->weights, keys ? s->inputs[OA_SSM_SKIP] : NULL));
  return weighted;
}

// A row of the table in ssm_mix.comp. `own` comes with KEYS.
typedef struct {
  bool reverse;
  oa_matrix *mixing, *mixed, *probe, *states, *own;
} mixture;

// Returns the factors' gradients, if there are any.
static oa_matrix *mix(const scan *s, oa_matrix *result, mixture m) {
  int64_t p = s->sizes.head_size, n = s->sizes.state_size;
  oa_matrix *dfactors = m.own && m.states ? new_per_place(s, s->sizes.rank, squares(n)) : NULL;
  oa_gpu_dispatch dispatch = by_squares(&oa_shader_ssm_mix, s->items * s->chunks, s->chunk_rows, m.own ? n : p,
                                        squares(m.own ? p : n) + squares(s->chunk_rows));
  run_task(s, dispatch, (task){.reverse = m.reverse, .keys = m.own != NULL}, OA_LIST(result, dfactors),
           OA_LIST(m.mixing, m.mixed, m.probe, m.states, s->weights, m.own));
  return dfactors;
}

// What both passes start with.
static scan prepare(oa_gpu *gpu, const oa_launch *launch, oa_matrix *const *initial, oa_matrix *final) {
  oa_matrix *const *in = launch->inputs.items;
  scan s = {.gpu = gpu, .inputs = in, .sizes = *(const oa_ssm_params *)launch->params.data};
  s.chunk_tokens = oa_ssm_chunk_tokens(&s.sizes);
  s.chunk_rows = s.chunk_tokens * s.sizes.rank;
  s.chunks = oa_divide_up(s.sizes.length, s.chunk_tokens);
  s.items = s.sizes.batch * s.sizes.heads;
  s.places = s.items * s.sizes.length;
  s.weights = new_per_place(&s, 1, OA_GPU_SSM_WEIGHTS + s.chunk_tokens);
  s.theta = s.sizes.angles > 0 ? new_per_place(&s, 1, s.sizes.angles) : NULL;
  s.q = new_per_place(&s, s.sizes.rank, s.sizes.state_size);
  s.k = oa_new_like(gpu->ctx, s.q);
  s.scores = launch->kernel == oa_kernel_ssm_backward ? new_per_chunk(&s, s.chunk_rows, s.chunk_rows) : NULL;

  run(&s, (oa_gpu_dispatch){&oa_shader_ssm_weights, oa_gpu_groups(s.places), .work = 20 * s.chunk_tokens},
      OA_LIST(s.weights), OA_LIST(in[OA_SSM_ADT], in[OA_SSM_CURRENT], in[OA_SSM_PREVIOUS]));
  sum_angles(&s, s.theta, initial[OA_SSM_THETA], false);
  int64_t pairs = s.places * s.sizes.rank * oa_divide_up(s.sizes.state_size, 2);
  run(&s, (oa_gpu_dispatch){.shader = &oa_shader_ssm_rotate, .groups = oa_gpu_groups(pairs)}, OA_LIST(s.q, s.k),
      OA_LIST(in[OA_SSM_C], in[OA_SSM_B], in[OA_SSM_C_BIAS], in[OA_SSM_B_BIAS], s.theta));
  s.states = pass_states(&s, in[OA_SSM_V], s.k, initial, final, false);
  s.mixing = score(&s, s.scores, s.q, s.k, true);
  return s;
}

// Copies the last token of `sequence` [B, L, ...] to `state`, if there is one.
static void keep_last(const scan *s, oa_matrix *state, const oa_matrix *sequence) {
  if (!state) return;
  oa_context *ctx = s->gpu->ctx;
  oa_matrix *last = oa_alias_range(ctx, sequence, 1, s->sizes.length - 1, 1);
  oa_gpu_copy(s->gpu, state, oa_alias_reshaped(ctx, last, state->shape));
}

void oa_gpu_ssm(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const *final = launch->outputs.items + 1, *v = launch->inputs.items[OA_SSM_V];
  scan s = prepare(gpu, launch, launch->inputs.items + OA_SSM_OPERANDS, final[OA_SSM_STATE]);
  keep_last(&s, final[OA_SSM_THETA], s.theta);
  keep_last(&s, final[OA_SSM_LAST_KEY], s.k);
  keep_last(&s, final[OA_SSM_LAST_V], v);
  mix(&s, launch->outputs.items[0], (mixture){false, s.mixing, v, s.q, s.states, NULL});
}

static void differentiate_rotation(const scan *s, oa_matrix *const *gradients) {
  int64_t rank = s->sizes.rank, angles = s->sizes.angles;
  oa_matrix *dangle = gradients[OA_SSM_ANGLE];
  run(s,
      (oa_gpu_dispatch){&oa_shader_ssm_rotate_backward, oa_gpu_groups(s->places * angles), .loops = rank + 1,
                        .work = 40 * rank},
      OA_LIST(gradients[OA_SSM_C], gradients[OA_SSM_B], dangle), OA_LIST(s->q, s->k, s->theta));
  sum_angles(s, dangle, NULL, true);
  run(s,
      (oa_gpu_dispatch){&oa_shader_ssm_angles_backward, oa_gpu_groups(s->places * OA_GPU_SSM_TEAM),
                        .loops = angles / OA_GPU_SSM_TEAM + 10, .work = angles},
      OA_LIST(dangle, gradients[OA_SSM_DT]), OA_LIST(s->inputs[OA_SSM_ANGLE], s->inputs[OA_SSM_DT]));
}

void oa_gpu_ssm_backward(oa_gpu *gpu, const oa_launch *launch) {
  oa_matrix *const none[OA_SSM_STATES] = {NULL}, *const *gradients = launch->outputs.items;
  oa_matrix *v = launch->inputs.items[OA_SSM_V], *dout = launch->inputs.items[OA_SSM_OPERANDS];
  scan s = prepare(gpu, launch, none, NULL);
  oa_matrix *dstates = pass_states(&s, dout, s.q, none, NULL, true), *dmixing = oa_new_like(gpu->ctx, s.scores);
  oa_matrix *dscores = score(&s, dmixing, dout, v, false);
  mix(&s, gradients[OA_SSM_V], (mixture){true, s.mixing, dout, s.k, dstates, NULL});
  oa_matrix *dreads = mix(&s, gradients[OA_SSM_C], (mixture){false, dscores, s.k, dout, s.states, s.q});
  oa_matrix *dwrites = mix(&s, gradients[OA_SSM_B], (mixture){true, dscores, s.q, v, dstates, s.k});

  int64_t p = s.sizes.head_size, n = s.sizes.state_size, rank = s.sizes.rank;
  int64_t loops = p * n / OA_GPU_SSM_THREADS + rank * (s.chunk_rows + 2 * squares(n) + 1) + 4 * s.chunk_tokens + 20;
  run(&s,
      (oa_gpu_dispatch){&oa_shader_ssm_weights_backward, s.items * s.chunks, OA_GPU_SSM_THREADS, .loops = loops,
                        .work = 10 * loops},
      OA_LIST(gradients[OA_SSM_ADT], gradients[OA_SSM_CURRENT], gradients[OA_SSM_PREVIOUS], gradients[OA_SSM_SKIP]),
      OA_LIST(s.weights, s.scores, dmixing, s.states, dstates, dreads, dwrites));
  differentiate_rotation(&s, gradients);
}
