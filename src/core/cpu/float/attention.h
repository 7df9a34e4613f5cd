// What the fast attention kernels (attention_blocks.h) share with the careful ones behind them (attention_mend.c).
#ifndef OA_CPU_ATTENTION_H
#define OA_CPU_ATTENTION_H

#include "core/cpu/rows.h"
#include "core/kernels/layers.h"

enum { Q, K, V, MASK, LENGTH, OUT, STATISTICS, DY }; // a launch's inputs; the first three are also its gradients

typedef struct {
  const oa_launch *launch;
  real scale;
  int64_t heads, group, queries, keys; // H, H / Hkv, Sq, and the keys that exist
  int64_t width, value_width;          // D and Dv
  int64_t first_place, behind, ahead;  // the key at which the first query stands, and how far each query sees
} attention_problem;

// In a matrix [B, H, S, any].
FUNCTION real *row_of(const oa_matrix *m, int64_t batch, int64_t head, int64_t position) {
  return (real *)oa_data(m) + batch * m->stride[0] + head * m->stride[1] + position * m->stride[2];
}

// The key at which a query stands. That is below 0 for the first ones if there are more queries than keys.
FUNCTION int64_t place_of(const attention_problem *problem, int64_t query) {
  return oa_min(problem->first_place + query, problem->keys - 1);
}

// A query can see the keys [start_of_sight, end_of_sight).
FUNCTION int64_t start_of_sight(const attention_problem *problem, int64_t query) {
  return oa_max(place_of(problem, query) - problem->behind, 0);
}

FUNCTION int64_t end_of_sight(const attention_problem *problem, int64_t query) {
  return oa_min(place_of(problem, query) + problem->ahead + 1, problem->keys);
}

// Each computes anew the rows of the launch's results that are not finite.
void VARIANT(oa_cpu_mend_attention)(oa_cpu *cpu, const attention_problem *problem);
void VARIANT(oa_cpu_mend_attention_gradients)(oa_cpu *cpu, const attention_problem *problem);

#endif
