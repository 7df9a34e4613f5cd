#version 460
// One distance, or the gradient of one coordinate of y. A long sum takes several dispatches, each over the terms
// [first, end), and waits in the output between them.
#include "common.glsl"
#include "functions.glsl"

CONSTANT(0) int METRIC = 0;
CONSTANT(1) bool BACKWARD = false;

struct Arguments {
  address result, x, y, distances, gradients;
  int results, x_count, y_count, width, first, end;
  float p;
};
PUSH_ARGUMENTS;
TABLE_OF(ivec3); // the strides of each input

float read(address base, ivec3 strides, int batch, int row, int column) {
  return f32_at(base, batch * strides.x + row * strides.y + column * strides.z);
}

float with_term(float sum, float difference) {
  float size = real_abs(difference);
  if (METRIC == OA_EUCLIDEAN) return sum + difference * difference;
  if (METRIC == OA_MANHATTAN) return sum + size;
  if (METRIC == OA_CHEBYSHEV) return size > sum || isnan(size) ? size : sum;
  if (METRIC == OA_HAMMING) return sum + (size > 0 ? 1 : size);
  return sum + real_pow(size, args.p);
}

// The derivative of a distance by one coordinate of the difference.
float slope(float difference, float distance) {
  if (difference == 0 || distance == 0) return 0;
  if (METRIC == OA_EUCLIDEAN) return difference / distance;
  if (METRIC == OA_MANHATTAN) return sign(difference);
  if (METRIC == OA_CHEBYSHEV) return real_abs(difference) == distance ? sign(difference) : 0;
  return sign(difference) * real_pow(real_abs(difference) / distance, args.p - 1);
}

void main() {
  if (INVOCATION >= args.results) return;
  ivec3 of_x = table_entry(0), of_y = table_entry(1), of_distances = table_entry(2), of_gradients = table_entry(3);
  float sum = args.first > 0 ? f32_at(args.result, INVOCATION) : 0;
  if (BACKWARD) {
    int k = INVOCATION % args.width, j = INVOCATION / args.width % args.y_count;
    int batch = INVOCATION / args.width / args.y_count;
    float y = read(args.y, of_y, batch, j, k), part = 0;
    for (int i = args.first; i < args.end; i++) {
      part += read(args.gradients, of_gradients, batch, i, j) *
              slope(y - read(args.x, of_x, batch, i, k), read(args.distances, of_distances, batch, i, j));
    }
    sum += part;
  } else {
    int j = INVOCATION % args.y_count, i = INVOCATION / args.y_count % args.x_count;
    int batch = INVOCATION / args.y_count / args.x_count;
    for (int k = args.first; k < args.end; k++)
      sum = with_term(sum, read(args.y, of_y, batch, j, k) - read(args.x, of_x, batch, i, k));
    if (args.end == args.width && METRIC == OA_EUCLIDEAN) sum = real_sqrt(sum);
    if (args.end == args.width && METRIC == OA_MINKOWSKI) sum = real_pow(sum, 1 / args.p);
  }
  f32_at(args.result, INVOCATION) = sum;
}
