#version 460
// A norm's gradients to its weight and bias, summed over one piece of the rows: [pieces, width] each.
#include "common.glsl"
#include "functions.glsl"
#include "team.glsl"

const int COLUMNS = OA_GPU_NORM_COLUMNS;

struct Arguments {
  address dweight, dbias, x, dy, statistics;
  int rows, width, piece_rows;
};
PUSH_ARGUMENTS;
#include "centered.glsl"

void main() {
  int blocks = divide_up(args.width, COLUMNS), piece = GROUP / blocks;
  int column = GROUP % blocks * COLUMNS + THREAD % COLUMNS;
  int stop = column < args.width ? min((piece + 1) * args.piece_rows, args.rows) : 0;
  float dweight = 0, dbias = 0;
  for (int row = piece * args.piece_rows + THREAD / COLUMNS; row < stop; row += THREADS / COLUMNS) {
    vec4 statistics = vec4_at(args.statistics, 4 * row);
    pivot = statistics.xx;
    rest = statistics.yy;
    is_shrunk = statistics.w != 0;
    float dy = f32_at(args.dy, row * args.width + column);
    dweight += dy * normalised(row * args.width + column, statistics.z);
    dbias += dy;
  }
  for (int distance = COLUMNS; distance < THREADS; distance *= 2) {
    dweight += exchange(dweight, distance);
    dbias += exchange(dbias, distance);
  }
  if (THREAD >= COLUMNS || column >= args.width) return;
  f32_at(args.dweight, piece * args.width + column) = dweight;
  if (args.dbias != 0) f32_at(args.dbias, piece * args.width + column) = dbias;
}
