// The scans of an RNN, a GRU or an LSTM, over B sequences with H units of G gates. The input's projection, a, comes
// ready for all steps. What remains must go step by step:
//
//   forward    b [B, G H] = h [B, H] weight^T + bias        h = cell(a, b, h)
//   backward   dh [B, H] += db [B, G H] weight              da, db, dh = its gradient for dout + dh, a step earlier
//
// So in both directions a pass is a product of the pass before with the weight, and then the cell's formulas
// (cell_rows.h). The weight is packed once for all passes. A block of sequences and units does both halves at once,
// while its sums are in the cache.
#include "core/kernels/recurrent.h"

#include "core/cpu/float/cell_rows.h"
#include "core/cpu/float/multiply.h"
#include "core/kept.h"

enum {
  UNITS = MOST_CELL_UNITS,  // of a block: a whole number of panels in every variant
  ROWS = 6 * TILE_ROWS,     // of a block, whose sums then take 9 KB of f32 for each gate
  CACHED_WEIGHTS = 1 << 16, // 256 KB of f32, which stay in one core's second-level cache
  PRODUCTS_PER_COST = 8,    // multiply-adds that count as one cheap operation
  GATE_COST = 4,            // cheap operations in one gate of one unit
};

enum { GATES_I, WEIGHT, BIAS };                              // inputs
enum { OUT, H_PREV, H_FINAL, C_PREV, C_FINAL, GATES_H };     // outputs
enum { SAVED_GATES_H = WEIGHT + 1, SAVED_H, SAVED_C, DOUT }; // further inputs of the backward kernel
enum { DGATES_H, DGATES_I, DH, DC };                         // its outputs; the mask is either kernel's last input

// Sequences [row, row + rows) and units [unit, unit + units), in one pass over the batch.
typedef struct {
  int64_t pass, row, rows, unit, units;
} block;

typedef struct {
  real sums[ROWS][LSTM_GATES][UNITS];
  cell_gates first;
} workspace;

typedef struct scan_job scan_job;
typedef void block_function(const scan_job *job, const block *b, workspace *work);

struct scan_job {
  const oa_launch *launch;
  block_function *advance;
  int gates;
  int64_t batch, steps, width;
  const real *mask; // [B, S], or NULL
  // The product's right side has `depth` rows and `groups` times H columns. Each group is cut into zero-padded panels
  // of [depth, TILE_COLUMNS].
  strided weight;
  int64_t depth, groups;
  real *panels;
  int64_t passes, pass, end_pass; // [pass, end_pass) are in hand
};

static scan_job job_for(const oa_launch *launch, block_function *advance) {
  const oa_matrix *gates_i = launch->inputs.items[GATES_I];
  int gates = ((const oa_recurrent_params *)launch->params.data)->gates;
  int64_t width = oa_size(gates_i, 2) / gates;
  return (scan_job){launch,
                    advance,
                    gates,
                    oa_size(gates_i, 0),
                    oa_size(gates_i, 1),
                    width,
                    oa_cpu_input(launch, launch->inputs.count - 1),
                    .weight = {oa_cpu_input(launch, WEIGHT), width, 1}};
}

FUNCTION real *panel_of(const scan_job *job, int64_t group, int64_t unit) {
  return job->panels + (group * oa_round_up(job->width, TILE_COLUMNS) + unit) * job->depth;
}

// An item is one panel of each group.
static void pack_panels(const void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const scan_job *job = context;
  int64_t unit = first * TILE_COLUMNS, units = oa_min(end * TILE_COLUMNS, job->width) - unit;
  for (int64_t group = 0; group < job->groups; group++) {
    strided source = strided_from(job->weight, 0, group * job->width + unit);
    VARIANT(oa_cpu_pack_panels)(panel_of(job, group, unit), source, job->depth, units);
  }
}

// Each group of `sums` = that of `addend` + the block's rows, which start at `rows`, times the weight if there is one.
static void project(const scan_job *job, const block *b, const real *rows, cell_operand addend, cell_operand sums) {
  block_product p = {.m = b->rows,
                     .n = b->units,
                     .k = job->weight.data ? job->depth : 0,
                     .a = {rows, job->steps * job->depth, 1},
                     .out_row = sums.row,
                     .alpha = 1,
                     .beta = 1};
  for (int64_t group = 0; group < job->groups; group++) {
    p.addend = (strided){addend.data + group * addend.gate, addend.row, 1};
    p.out = sums.data + group * sums.gate;
    VARIANT(oa_cpu_multiply_packed)(&p, p.k > 0 ? panel_of(job, group, b->unit) : rows);
  }
}

// Carries some sequences through the passes in hand, a few at a time, as each is a stream of its own in every operand.
static void scan_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  enum { TOGETHER = 2 * TILE_ROWS }; // empirical
  const scan_job *job = context;
  for (; first < end; first += TOGETHER) {
    for (block b = {job->pass, first, .rows = oa_min(TOGETHER, end - first)}; b.pass < job->end_pass; b.pass++) {
      for (b.unit = 0; b.unit < job->width && oa_cpu_reaches(LSTM_GATES * GATE_COST * b.unit); b.unit += UNITS) {
        b.units = oa_min(UNITS, job->width - b.unit);
        job->advance(job, &b, scratch);
      }
    }
  }
}

// An item is one block of one pass. Neighbours share their units, so a thread keeps meeting the same weights.
static void scan_blocks(const void *context, int64_t first, int64_t end, void *scratch) {
  const scan_job *job = context;
  int64_t row_blocks = oa_divide_up(job->batch, ROWS);
  for (int64_t item = first; item < end; item++) {
    int64_t row = item % row_blocks * ROWS, unit = item / row_blocks * UNITS;
    block b = {job->pass, row, oa_min(ROWS, job->batch - row), unit, oa_min(UNITS, job->width - unit)};
    job->advance(job, &b, scratch);
  }
}

// Sequences do not depend on each other, so threads that take whole ones never wait. Each gets equally many ranges of
// at most ROWS sequences. A long scan goes in rounds of passes, each about MOST_PIECE for a range.
static void share_out_sequences(oa_cpu *cpu, scan_job *job, int64_t weights) {
  int64_t shares = oa_round_up(oa_divide_up(job->batch, ROWS), cpu->thread_count);
  int64_t step_cost = weights / PRODUCTS_PER_COST + GATE_COST * job->gates * job->width;
  int64_t rows = oa_min(ROWS, oa_max(oa_cpu_grain(job->passes * step_cost), oa_divide_up(job->batch, shares)));
  int64_t pass_cost = oa_max(oa_min(rows, job->batch), TILE_ROWS) * step_cost;
  int64_t passes = oa_divide_up(MOST_PIECE / PRODUCTS_PER_COST, pass_cost);
  for (; job->pass < job->passes; job->pass = job->end_pass) {
    job->end_pass = oa_min(job->pass + passes, job->passes);
    oa_cpu_for(cpu, job->batch, rows, sizeof(workspace), scan_rows, job);
  }
}

// For a weight that is too large for each thread to hold. A unit needs all units of the pass before, so the threads
// meet after every pass.
static void share_out_units(oa_cpu *cpu, scan_job *job) {
  int64_t blocks = oa_divide_up(job->batch, ROWS) * oa_divide_up(job->width, UNITS);
  for (; job->pass < job->passes; job->pass++) oa_cpu_for(cpu, blocks, 1, sizeof(workspace), scan_blocks, job);
}

// A game that takes one step a call finds the panels as it left them (core/kept.h).
static oa_kept *provide_panels(oa_cpu *cpu, scan_job *job) {
  static const char FORWARD = 0, BACKWARD = 0;
  int64_t panels = oa_divide_up(job->width, TILE_COLUMNS), per_item = job->groups * job->depth * TILE_COLUMNS;
  uint64_t bytes = (uint64_t)(panels * per_item) * sizeof(real);
  const void *layout = job->launch->kernel == oa_kernel_recurrent ? &FORWARD : &BACKWARD;
  oa_kept *copy = oa_kept_take(cpu->ctx, job->launch->inputs.items[WEIGHT], layout, bytes);
  job->panels = copy ? copy->memory : oa_cpu_shared_scratch(cpu, bytes);
  if (!copy || !copy->filled) oa_cpu_for(cpu, panels, oa_cpu_grain(per_item), 0, pack_panels, job);
  return copy;
}

// The results are the same whichever way the work is shared.
static void scan(oa_cpu *cpu, scan_job *job) {
  int64_t weights = job->weight.data ? job->gates * job->width * job->width : 0;
  oa_kept *copy = weights > 0 ? provide_panels(cpu, job) : NULL;
  if (weights <= CACHED_WEIGHTS) {
    share_out_sequences(cpu, job, weights);
  } else {
    share_out_units(cpu, job);
  }
  oa_kept_put_back(cpu->ctx, copy);
}

// The block's part of step `step` in `m [B, steps, gates H]`, which may be absent.
FUNCTION cell_operand part_of(const scan_job *job, const block *b, const oa_matrix *m, int64_t steps, int gates,
                              int64_t step) {
  const int64_t length = gates * job->width;
  real *data = m ? (real *)oa_data(m) + (b->row * steps + step) * length + b->unit : NULL;
  return (cell_operand){data, steps * length, job->width};
}

FUNCTION cell_operand gates_in(const scan_job *job, const block *b, const oa_matrix *m, int64_t step) {
  return part_of(job, b, m, job->steps, job->gates, step);
}

FUNCTION cell_operand states_in(const scan_job *job, const block *b, const oa_matrix *m, int64_t step) {
  return part_of(job, b, m, job->steps, 1, step);
}

FUNCTION cell_operand state_in(const scan_job *job, const block *b, const oa_matrix *m) {
  return part_of(job, b, m, 1, 1, 0);
}

// The rows of the product's left side: all the units of `m [B, S, depth]`.
FUNCTION const real *left_rows(const scan_job *job, const block *b, const oa_matrix *m, int64_t step) {
  return (const real *)oa_data(m) + (b->row * job->steps + step) * job->depth;
}

// A step touches a short run of each sequence, which no processor foresees. That matters once they come from memory.
FUNCTION bool outgrows_cache(const scan_job *job) {
  enum { CACHED_GATES = 1 << 19 };
  return job->batch * job->steps * job->gates * job->width > CACHED_GATES;
}

FUNCTION bool skips(const scan_job *job, int64_t row, int64_t step) {
  return job->mask && job->mask[row * job->steps + step] == 0;
}

// The block's sequences from `row` on that all take the step, or all skip it; at most `most` of them.
static block run_from(const scan_job *job, const block *b, int64_t row, int64_t step, int64_t most) {
  block run = {b->pass, row, 1, b->unit, b->units};
  most = oa_min(most, b->row + b->rows - row);
  while (run.rows < most && skips(job, row + run.rows, step) == skips(job, row, step)) run.rows++;
  return run;
}

#define FOR_RUNS(run, job, b, step)                                                                                    \
  for (block run = run_from(job, b, (b)->row, step, MOST_CELL_ROWS); (run).row < (b)->row + (b)->rows;                 \
       (run) = run_from(job, b, (run).row + (run).rows, step, MOST_CELL_ROWS))

// Such a step needs no product.
static bool all_skip(const scan_job *job, const block *b, int64_t step) {
  return skips(job, b->row, step) && run_from(job, b, b->row, step, b->rows).rows == b->rows;
}

// Copies the first gates of a run, or clears them if `from` is absent. `to` may be absent too.
static void copy_or_clear(const block *run, int gates, cell_operand to, cell_operand from) {
  const size_t bytes = (size_t)run->units * sizeof(real);
  for (int64_t r = 0; to.data && r < run->rows; r++) {
    for (int g = 0; g < gates; g++) {
      if (from.data) {
        memcpy(cell_address(to, r, g), cell_address(from, r, g), bytes);
      } else {
        memset(cell_address(to, r, g), 0, bytes);
      }
    }
  }
}

// The hidden projections go where a backward pass will find them, or else to the workspace. `run` is a part of `b`.
FUNCTION cell_operand projections_of(const scan_job *job, const block *b, const block *run, workspace *work) {
  const oa_matrix *kept = job->launch->outputs.items[GATES_H];
  if (kept) return gates_in(job, run, kept, b->pass);
  return (cell_operand){work->sums[run->row - b->row][0], LSTM_GATES * UNITS, UNITS};
}

// The new state goes to the output, and to where the next step reads it. A sequence that skips hands on its old one.
static void forward_block(const scan_job *job, const block *b, workspace *work) {
  oa_matrix *const *inputs = job->launch->inputs.items, *const *outputs = job->launch->outputs.items;
  const int64_t step = b->pass;
  const bool last = step + 1 == job->steps;
  if (!all_skip(job, b, step)) {
    const cell_operand bias = part_of(job, b, inputs[BIAS], inputs[BIAS]->shape.rank > 1, job->gates, 0);
    project(job, b, left_rows(job, b, outputs[H_PREV], step), bias, projections_of(job, b, b, work));
  }
  FOR_RUNS(run, job, b, step) {
    const cell_rows cells = {
        job->gates,
        run.rows,
        run.units,
        outgrows_cache(job),
        .a = gates_in(job, &run, inputs[GATES_I], step),
        .b = projections_of(job, b, &run, work),
        .h = states_in(job, &run, outputs[H_PREV], step),
        .c = states_in(job, &run, outputs[C_PREV], step),
        .out = states_in(job, &run, outputs[OUT], step),
        .next_h = last ? state_in(job, &run, outputs[H_FINAL]) : states_in(job, &run, outputs[H_PREV], step + 1),
        .next_c = last ? state_in(job, &run, outputs[C_FINAL]) : states_in(job, &run, outputs[C_PREV], step + 1)};
    if (skips(job, run.row, step)) {
      copy_or_clear(&run, 1, cells.out, (cell_operand){0});
      copy_or_clear(&run, 1, cells.next_h, cells.h);
      copy_or_clear(&run, 1, cells.next_c, cells.c);
    } else {
      VARIANT(oa_cpu_advance_cells)(&cells, &work->first);
    }
  }
}

void VARIANT(oa_cpu_recurrent)(oa_cpu *cpu, const oa_launch *launch) {
  scan_job job = job_for(launch, forward_block);
  job.weight = strided_transpose(job.weight);
  job.depth = job.width;
  job.groups = job.gates;
  job.passes = job.steps;
  scan(cpu, &job);
}

// The gradient of a step's h has three parts: `dout`, from the output; DH, through the next step's cell; and what the
// next step's product carries, which is added to DH first. Passes run from the last step to the first, and one more
// completes the gradient of the initial state.
static void backward_block(const scan_job *job, const block *b, workspace *work) {
  oa_matrix *const *inputs = job->launch->inputs.items, *const *outputs = job->launch->outputs.items;
  const int64_t step = job->steps - 1 - b->pass;
  if (job->weight.data && b->pass > 0 && !all_skip(job, b, step + 1)) {
    const cell_operand dh = state_in(job, b, outputs[DH]);
    project(job, b, left_rows(job, b, outputs[DGATES_H], step + 1), dh, dh);
  }
  if (step < 0) return;
  FOR_RUNS(run, job, b, step) {
    const cell_rows cells = {job->gates,
                             run.rows,
                             run.units,
                             outgrows_cache(job),
                             .a = gates_in(job, &run, inputs[GATES_I], step),
                             .b = gates_in(job, &run, inputs[SAVED_GATES_H], step),
                             .h = states_in(job, &run, inputs[SAVED_H], step),
                             .c = states_in(job, &run, inputs[SAVED_C], step),
                             .dout = states_in(job, &run, inputs[DOUT], step),
                             .dh = state_in(job, &run, outputs[DH]),
                             .dc = state_in(job, &run, outputs[DC]),
                             .da = gates_in(job, &run, outputs[DGATES_I], step),
                             .db = gates_in(job, &run, outputs[DGATES_H], step)};
    if (skips(job, run.row, step)) {
      copy_or_clear(&run, job->gates, cells.da, (cell_operand){0});
      copy_or_clear(&run, job->gates, cells.db, (cell_operand){0});
    } else {
      VARIANT(oa_cpu_differentiate_cells)(&cells, &work->first);
    }
  }
}

void VARIANT(oa_cpu_recurrent_backward)(oa_cpu *cpu, const oa_launch *launch) {
  scan_job job = job_for(launch, backward_block);
  job.depth = job.gates * job.width;
  job.groups = 1;
  const oa_recurrent_params *params = launch->params.data;
  job.passes = job.steps + (job.weight.data && !params->ignores_dh);
  scan(cpu, &job);
}
