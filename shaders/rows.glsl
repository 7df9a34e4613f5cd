// For kernels that give each row of [rows, extent] to a team. Their Arguments have `rows`, `extent` and `team`.
#include "fours.glsl"
#include "team.glsl"

#ifndef ROW
#define ROW (GROUP * (THREADS / args.team) + THREAD / args.team)
#endif
#define LEADS_ROW (ROW < args.rows && THREAD % args.team == 0)

// Runs over this invocation's share of its row; a run starts at element `i`, which is at `column` in the row.
// Teams past the last row get nothing, but still take part in the reductions.
#define EACH_ELEMENT \
  for (int column = ROW < args.rows ? THREAD % args.team * RUN_LENGTH : args.extent, i = ROW * args.extent + column; \
       column < args.extent; column += args.team * RUN_LENGTH, i += args.team * RUN_LENGTH) \
  EACH_OF_RUN
