#version 460
// One invocation per index. Offsets have two more sites for their faults.
#include "common.glsl"
#include "dtypes.glsl"

struct Arguments {
  address result, indices, outside, decreasing, incomplete;
  int dtype, count, limit, lowest, fallback;
};
PUSH_ARGUMENTS;

void main() {
  int i = INVOCATION;
  if (i >= args.count) return;
  int index = load_integer(args.indices, i, args.dtype);
  bool fits = index >= args.lowest && index < args.limit;
  if (!fits) report_fault(args.outside, index, args.limit);
  i32_at(args.result, i) = !fits ? args.fallback : index < 0 ? index + args.limit : index;
  if (args.decreasing == 0) return;
  int previous = load_integer(args.indices, max(i - 1, 0), args.dtype), total = args.limit - 1;
  if (index < previous) report_fault(args.decreasing, index, previous);
  if ((i == 0 && index != 0) || (i == args.count - 1 && index != total)) report_fault(args.incomplete, total, index);
}
