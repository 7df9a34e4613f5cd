#version 460
// Team i writes slot i of dgate and row i of drows, so each is written once even if the two maps disagree.
#include "common.glsl"
#include "rows.glsl"

struct Arguments {
  address dgate, drows, dy, source, gate, map, slots;
  int rows, extent, team, choices;
};
PUSH_ARGUMENTS;

void main() {
  int row = min(ROW, args.rows - 1), slot = i32_at(args.slots, row), mapped = i32_at(args.map, row) * args.extent;
  int own_token = row / args.choices * args.extent, slot_token = slot / args.choices * args.extent;
  float weight = f32_at(args.gate, slot), sum = 0;
  EACH_ELEMENT {
    sum += f32_at(args.dy, own_token + column) * f32_at(args.source, mapped + column);
    f32_at(args.drows, i) = weight * f32_at(args.dy, slot_token + column);
  }
  sum = team_sum(sum, args.team);
  if (LEADS_ROW) f32_at(args.dgate, ROW) = sum;
}
