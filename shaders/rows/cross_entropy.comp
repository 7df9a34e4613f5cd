#version 460
// Each row's loss and statistics, or the gradient of the logits.
#include "common.glsl"
#include "dtypes.glsl"
#include "functions.glsl"
#include "rows.glsl"
#include "log_sum_exp.glsl"

CONSTANT(0) bool BACKWARD = false;

struct Arguments {
  address result, logits, labels, statistics, factor, fault;
  int rows, extent, team, label_dtype, ignore, ignored;
  float smoothing;
};
PUSH_ARGUMENTS;

// -1 for a row that is not counted.
int label_of_row() {
  if (ROW >= args.rows) return -1;
  int label = load_integer(args.labels, ROW, args.label_dtype);
  if (args.ignore != 0 && label == args.ignored) return -1;
  if (label >= 0 && label < args.extent) return label;
  if (!BACKWARD) report_fault(args.fault, label, args.extent);
  return -1;
}

void forward(int label) {
  float top = -INFINITY, spread = 0, share = args.smoothing / args.extent;
  vec2 mass = vec2(0);
  EACH_ELEMENT top = larger(read_run(args.logits, i), top);
  top = team_max(top, args.team);
  EACH_ELEMENT {
    mass += mass_of(read_run(args.logits, i), top);
    precise float gap = (read_run(args.logits, i) / 2 - top / 2) * (2 * share); // neither it nor the sum overflows
    spread += gap;
  }
  float others = others_mass(mass, args.team);
  spread = args.smoothing > 0 ? team_sum(spread, args.team) : 0;
  if (!LEADS_ROW) return;
  precise float target = label >= 0 && args.smoothing < 1 ? read_f32(args.logits, ROW * args.extent + label) - top : 0;
  f32_at(args.result, ROW) = label >= 0 ? log_of_total(others) - (1 - args.smoothing) * target - spread : 0;
  f32_at(args.result, args.rows + ROW) = float(label >= 0);
  f32_at(args.statistics, 2 * ROW) = top;
  f32_at(args.statistics, 2 * ROW + 1) = others;
}

void backward(int label) {
  if (ROW >= args.rows) return;
  float top = read_f32(args.statistics, 2 * ROW), others = read_f32(args.statistics, 2 * ROW + 1);
  float factor = read_f32(args.factor, 0), scale = 1 / (1 + others), share = args.smoothing / args.extent;
  EACH_ELEMENT {
    float logit = read_run(args.logits, i), wanted = share + (column + in_run == label ? 1 - args.smoothing : 0);
    float excess = exp_of_difference(logit, top) * scale - wanted;
    // The likeliest class's probability less 1 is minus that of the others, which does not cancel.
    if (column + in_run == label && logit == top) excess = args.smoothing - share - others * scale;
    store_run(args.result, i, label >= 0 ? factor * excess : 0);
  }
}

void main() {
  if (BACKWARD) {
    backward(label_of_row());
  } else {
    forward(label_of_row());
  }
}
