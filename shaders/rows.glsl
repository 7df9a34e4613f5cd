// For kernels that give each row of [rows, extent] to a team. Their Arguments have `rows`, `extent` and `team`.
#include "team.glsl"

#define ROW (GROUP * (THREADS / args.team) + THREAD / args.team)
#define LEADS_ROW (ROW < args.rows && THREAD % args.team == 0)

// Runs over this invocation's share of its row; `i` is the element and `column` its place in the row.
// Teams past the last row get nothing, but still take part in the reductions.
#define EACH_ELEMENT \
  for (int column = ROW < args.rows ? THREAD % args.team : args.extent, i = ROW * args.extent + column; \
       column < args.extent; column += args.team, i += args.team)
