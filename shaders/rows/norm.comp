#version 460
// Layer or RMS norm over rows, or its gradients. Backward, a workgroup takes a piece of the rows. It first gives each
// row's dx to a team, and then sums the piece's share of the weight's and the bias's gradients down the columns.
// One workgroup would be slow to add up the pieces of very long rows. Those have a second dispatch for the sums, in
// which a workgroup takes one slab of a piece's columns.
#include "common.glsl"
#include "dtypes.glsl"
#include "gpu/program.h"
#include "tickets.glsl"

CONSTANT(0) bool BACKWARD = false;
CONSTANT(1) bool CENTERED = false;

struct Arguments {
  address result, x, weight, bias_or_dy, dweight, dbias, statistics, pieces, tickets;
  int rows, extent, team, piece_rows;
  int takes_rows, slab, columns; // the slab is 0 for no sums; in those, `columns` invocations lie side by side
  float eps;
};
PUSH_ARGUMENTS;
struct Entry {
  oa_gpu_epilogue epilogue;
};
TABLE_OF(Entry);
#include "epilogue.glsl"

int row;
#define ROW row
#include "rows.glsl"
#include "centered.glsl"

#define X read_run(args.x, i)
#define DY read_run(args.bias_or_dy, i)
#define WEIGHT read_run(args.weight, column)

float row_mean(float sum) { return team_sum(sum, args.team) / args.extent; }

// Centers the row, and returns its inverse deviation.
float measure_row() {
  if (CENTERED) {
    vec2 sum = vec2(0);
    rest = vec2(0);
    set_pivot(read_f32(args.x, min(row, args.rows - 1) * args.extent));
    EACH_ELEMENT sum += centered_twice(X);
    rest = team_sums(sum, args.team) / args.extent;
  }
  vec2 squares = vec2(0);
  EACH_ELEMENT squares += centered_twice(X) * centered_twice(X);
  vec2 variance = team_sums(squares, args.team) / args.extent;
  is_shrunk = overflowed(variance.x);
  return inverse_deviation_of(variance, args.eps);
}

void normalise_row(float scale) {
  bool has_bias = args.bias_or_dy != 0;
  EACH_ELEMENT {
    float bias = read_run(has_bias ? args.bias_or_dy : args.weight, column); // no branch keeps a run's loads apart
    store_run(args.result, i, normalised(X, scale) * WEIGHT + (has_bias ? bias : 0));
  }
}

void differentiate_row(float scale) {
  float shift = 0, slope = 0;
  EACH_ELEMENT {
    float g = DY * WEIGHT;
    shift += g;
    slope += g * normalised(X, scale);
  }
  shift = CENTERED ? row_mean(shift) : 0;
  slope = row_mean(slope);
  precise float factor = scale * chosen(BOTH_SCALES);
  vec4 run;
  EACH_ELEMENT {
    precise float dx = factor * fma(-normalised(X, scale), slope, fma(DY, WEIGHT, -shift)); // whatever follows it
    run[in_run] = dx;
    if (!HAS_EPILOGUE) store_run(args.result, i, dx);
    if (HAS_EPILOGUE && !BY_FOURS) finish_one(args.result, i, dx);
    if (HAS_EPILOGUE && in_run == 3) finish_four(args.result, i, run);
  }
  if (LEADS_ROW) store_piece(args.statistics, row, vec4(chosen(pivot), chosen(rest), scale, is_shrunk));
}

// The two gradients for one run of columns, as the columns of a matrix; a run of one uses only the first component.
#define LANE (THREAD / args.columns)
#define LANES (THREADS / args.columns)

shared vec4 lane_sums[2 * OA_GPU_THREADS];
const int AT_ONCE = 4; // rows or pieces whose loads are on their way together

mat2x4 sum_rows(int piece, int column) {
  mat2x4 sums = mat2x4(0);
  int end = min((piece + 1) * args.piece_rows, args.rows);
  for (int first = piece * args.piece_rows + LANE; first < end; first += AT_ONCE * LANES) {
    [[unroll]] for (int n = 0; n < AT_ONCE; n++) {
      int at = min(first + n * LANES, end - 1), i = at * args.extent + column;
      vec4 known = load_piece(args.statistics, at);
      pivot = known.xx, rest = known.yy, is_shrunk = known.w != 0;
      EACH_OF_RUN {
        vec2 terms = mix(vec2(0), DY * vec2(normalised(X, known.z), 1), bvec2(first + n * LANES < end));
        sums[0][in_run] += terms.x, sums[1][in_run] += terms.y;
      }
    }
  }
  return sums;
}

const int FAMILY = 24; // two levels then add the pieces that fill a large GPU

int slot_of(int piece, int column) { return 2 * ((piece * args.extent + column) / RUN_LENGTH); }

mat2x4 sum_family(Family family, int span, int column) {
  mat2x4 sums = mat2x4(0);
  for (int first = family.first + LANE * AT_ONCE * span; first < family.end; first += LANES * AT_ONCE * span) {
    [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
      bool exists = first + i * span < family.end;
      int slot = slot_of(exists ? first + i * span : first, column);
      mat2x4 piece = mat2x4(load_piece(args.pieces, slot), load_piece(args.pieces, slot + 1));
      sums += exists ? piece : mat2x4(0);
    }
  }
  return sums;
}

// A span of 0 stands for the workgroup's own rows.
void sum_columns() {
  int pieces = divide_up(args.rows, args.piece_rows), piece = GROUP % pieces, slab = GROUP / pieces;
  Family family = Family(piece, piece + 1);
  memoryBarrierBuffer();
  barrier();
  for (int span = 0; span < pieces; span = max(span * FAMILY, 1)) {
    if (span > 0) {
      family = family_of(piece, pieces, span, FAMILY);
      if (!completes(family, element(args.tickets, slab * pieces, 4), span)) return;
    }
    int end = min((slab + 1) * args.slab, args.extent);
    for (int start = slab * args.slab; start < end; start += args.columns * RUN_LENGTH) {
      int column = start + THREAD % args.columns * RUN_LENGTH;
      mat2x4 sums = mat2x4(0);
      if (column < args.extent) sums = span == 0 ? sum_rows(piece, column) : sum_family(family, span, column);
      barrier();
      lane_sums[THREAD] = sums[0], lane_sums[THREADS + THREAD] = sums[1];
      barrier();
      if (LANE > 0 || column >= args.extent) continue;
      for (int other = THREAD + args.columns; other < THREADS; other += args.columns)
        sums += mat2x4(lane_sums[other], lane_sums[THREADS + other]);
      if (family.end - family.first < pieces) {
        store_piece(args.pieces, slot_of(family.first, column), sums[0]);
        store_piece(args.pieces, slot_of(family.first, column) + 1, sums[1]);
      } else {
        EACH_OF_RUN store_run(args.dweight, column, sums[0][in_run]);
        if (args.dbias != 0) EACH_OF_RUN store_run(args.dbias, column, sums[1][in_run]);
      }
    }
  }
}

void main() {
  int teams = THREADS / args.team;
  if (!BACKWARD) {
    row = GROUP * teams + THREAD / args.team;
    normalise_row(measure_row());
    return;
  }
  int end = args.takes_rows != 0 ? min((GROUP + 1) * args.piece_rows, args.rows) : 0;
  for (int first = GROUP * args.piece_rows; first < end; first += teams) {
    row = first + THREAD / args.team;
    differentiate_row(measure_row());
  }
  if (args.slab > 0) sum_columns();
}
