#version 460
// A convolution, or the gradient of its weights, as a register-tiled product that reads the windows in place.
// The rows are one group's outputs. Going forward the columns are the windows and the depth is the taps; for the
// weights the two swap, and dy takes the place of w. Each invocation keeps 4 * QUADS rows of 4 sums.
#include "common.glsl"
#include "windows.glsl"

CONSTANT(0) bool TO_WEIGHTS = false;
CONSTANT(1) int ROWS = 64;
CONSTANT(2) int QUADS = 1;

struct Arguments {
  address result, x, factors, bias;
  Windows windows;
  int images, groups, outputs, channels, splits, split_depth;
};
PUSH_ARGUMENTS;
TABLE_OF(oa_gpu_convolution_table);

const int GROUP_SIZE = OA_GPU_THREADS, DEPTH = OA_GPU_CONVOLUTION_DEPTH;
const int COLUMNS = 16 * QUADS * GROUP_SIZE / ROWS, ACROSS = COLUMNS / 4;
const int FACTOR_LOADS = ROWS * DEPTH / GROUP_SIZE, WINDOW_LOADS = COLUMNS * DEPTH / GROUP_SIZE;
const int FACTOR_PITCH = ROWS / 4 + 1, WINDOW_PITCH = ACROSS + 1; // the padding spreads stores over the banks

shared vec4 factor_tile[DEPTH * FACTOR_PITCH], window_tile[DEPTH * WINDOW_PITCH];

// A place describes a window or a tap, and spares the inner loop all divisions. In `xy` and `z`, a window's and a
// tap's add up to the position in the image and the offset in x; `w` is a window's offset in y, or a tap's in w.
shared ivec4 column_places[COLUMNS], depth_places[GROUP_SIZE];
const int NOWHERE = -2 * OA_GPU_FARTHEST; // no true position, added to it, reaches the image;

ivec3 w_strides, y_strides;
int group, factor_start, factor_row;

ivec4 place_of(bool window, int index, int count) {
  if (index >= count) return ivec4(NOWHERE, 0, 0, 0);
  ivec3 at = locate(index, window ? args.windows.count : args.windows.taps), strides = window ? y_strides : w_strides;
  ivec2 position = window ? at.xy * args.windows.stride - args.windows.before : at.xy * args.windows.dilation;
  int plane = window ? (at.z * args.groups + group) * args.channels : at.z;
  int own_offset = at.x * strides.x + at.y * strides.y + at.z * strides.z;
  return ivec4(position, offset_of(plane, position, args.windows.image), own_offset);
}

// (column, depth) of this invocation's i-th element of x; neighbouring invocations take neighbouring windows.
ivec2 window_slot(int i) {
  int slot = THREAD + i * GROUP_SIZE;
  return TO_WEIGHTS ? ivec2(slot / DEPTH, slot % DEPTH) : ivec2(slot % COLUMNS, slot / COLUMNS);
}

int factor_slot(int i) { return THREAD / DEPTH + i * (GROUP_SIZE / DEPTH); }

float next_factors[FACTOR_LOADS], next_windows[WINDOW_LOADS];

// The operands of the step whose places start at `first`. What lies outside is 0.
void fetch(int first, int rows) {
  ivec4 place = depth_places[first + THREAD % DEPTH];
  [[unroll]] for (int i = 0; i < FACTOR_LOADS; i++) {
    bool inside = factor_slot(i) < rows && place.x != NOWHERE;
    next_factors[i] = inside ? f32_at(args.factors, factor_start + factor_slot(i) * factor_row + place.w) : 0;
  }
  [[unroll]] for (int i = 0; i < WINDOW_LOADS; i++) {
    ivec3 at = column_places[window_slot(i).x].xyz + depth_places[first + window_slot(i).y].xyz;
    next_windows[i] = all(lessThan(uvec2(at.xy), uvec2(args.windows.image))) ? f32_at(args.x, at.z) : 0;
  }
}

// An invocation's four columns are ACROSS apart, so that its neighbours store next to it.
void share() {
  [[unroll]] for (int i = 0; i < FACTOR_LOADS; i++)
    factor_tile[THREAD % DEPTH * FACTOR_PITCH + factor_slot(i) / 4][factor_slot(i) % 4] = next_factors[i];
  [[unroll]] for (int i = 0; i < WINDOW_LOADS; i++) {
    ivec2 slot = window_slot(i);
    window_tile[slot.y * WINDOW_PITCH + slot.x % ACROSS][slot.x / ACROSS] = next_windows[i];
  }
}

vec4 sums[4 * QUADS];

void multiply() {
  [[unroll]] for (int d = 0; d < DEPTH; d++) {
    vec4 windows = window_tile[d * WINDOW_PITCH + THREAD % ACROSS];
    [[unroll]] for (int q = 0; q < QUADS; q++) {
      vec4 factors = factor_tile[d * FACTOR_PITCH + THREAD / ACROSS * QUADS + q];
      [[unroll]] for (int i = 0; i < 4; i++) sums[4 * q + i] += factors[i] * windows;
    }
  }
}

void main() {
  int windows = args.images * args.windows.count.x * args.windows.count.y;
  int taps = args.channels * args.windows.taps.x * args.windows.taps.y;
  int columns = TO_WEIGHTS ? taps : windows, depth = TO_WEIGHTS ? windows : taps;
  int down = divide_up(args.outputs, ROWS), across = divide_up(columns, COLUMNS);
  int top = GROUP % down * ROWS, left = GROUP / down % across * COLUMNS, split = GROUP / down / across % args.splits;
  group = GROUP / down / across / args.splits;
  int rows = args.outputs - top, first_output = group * args.outputs + top;

  w_strides = ivec3(table.w_strides[3], table.w_strides[4], table.w_strides[2]);
  y_strides = ivec3(table.y_strides[2], table.y_strides[3], table.y_strides[0]);
  int w_row = table.w_strides[1], w_start = group * table.w_strides[0] + top * w_row;
  int y_row = table.y_strides[1];
  factor_row = TO_WEIGHTS ? y_row : w_row;
  factor_start = TO_WEIGHTS ? first_output * y_row : w_start;
  if (THREAD < COLUMNS) column_places[THREAD] = place_of(!TO_WEIGHTS, left + THREAD, columns);

  [[unroll]] for (int i = 0; i < 4 * QUADS; i++) sums[i] = vec4(0);
  int start = split * args.split_depth, stop = start + min(args.split_depth, depth - start);
  for (int block = start; block < stop; block += GROUP_SIZE) {
    depth_places[THREAD] = place_of(TO_WEIGHTS, block + THREAD, stop);
    barrier();
    fetch(0, rows);
    for (int next = DEPTH, end = min(GROUP_SIZE, stop - block); next < end + DEPTH; next += DEPTH) {
      share();
      barrier();
      if (next < end) fetch(next, rows); // on its way while this step is multiplied
      multiply();
      barrier();
    }
  }

  int result_start = TO_WEIGHTS ? split * args.groups * args.outputs * taps + w_start : first_output * y_row;
  [[unroll]] for (int i = 0; i < 4 * QUADS; i++) {
    int row = THREAD / ACROSS * 4 * QUADS + i;
    float bias = row < rows && args.bias != 0 ? f32_at(args.bias, first_output + row) : 0;
    [[unroll]] for (int j = 0; j < 4; j++) {
      ivec4 place = column_places[THREAD % ACROSS + j * ACROSS];
      if (row < rows && place.x != NOWHERE)
        f32_at(args.result, result_start + row * (TO_WEIGHTS ? w_row : y_row) + place.w) = sums[i][j] + bias;
    }
  }
}
