// What the fast attention kernels (attention.c) share with the careful ones behind them (attention_mend.c).
#ifndef OA_CPU_ATTENTION_H
#define OA_CPU_ATTENTION_H

#include "core/cpu/rows.h"
#include "core/kernels/layers.h"

enum { Q, K, V, MASK, LENGTH, OUT, STATISTICS, DY }; // a launch's inputs; the first three are also its gradients

typedef struct {
  const oa_launch *launch;
  real scale;
  bool causal;
  int64_t heads, group, queries, keys, width; // H, H / Hkv, Sq, the keys that exist, and D
} attention_problem;

// In a matrix [B, H, S, any].
FUNCTION real *row_of(const oa_matrix *m, int64_t batch, int64_t head, int64_t position) {
  return (real *)oa_data(m) + batch * m->stride[0] + head * m->stride[1] + position * m->stride[2];
}

// One past the last key that a query can see. If attention is causal, the last query is at the last key.
FUNCTION int64_t end_of_sight(const attention_problem *problem, int64_t query) {
  return problem->causal ? query + 1 + problem->keys - problem->queries : problem->keys;
}

// Each computes anew the rows of the launch's results that are not finite.
void VARIANT(oa_cpu_mend_attention)(oa_cpu *cpu, const attention_problem *problem);
void VARIANT(oa_cpu_mend_attention_gradients)(oa_cpu *cpu, const attention_problem *problem);

#endif
