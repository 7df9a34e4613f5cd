// The matrices and blocks that the host holds, and the scopes that release them.
#include <stdlib.h>

#include "api/engine.h"

static bool add_holding(oa_engine *engine, oa_holding holding) {
  if (engine->holding_count == engine->holding_capacity) {
    size_t capacity = 2 * engine->holding_capacity + 16;
    oa_holding *grown = realloc(engine->holdings, capacity * sizeof holding);
    if (!grown) return oa_fail_memory(engine->ctx, capacity * sizeof holding, "cpu");
    engine->holdings = grown;
    engine->holding_capacity = capacity;
  }
  holding.depth = engine->depth;
  engine->holdings[engine->holding_count++] = holding;
  return true;
}

oa_matrix *oa_engine_hold(oa_engine *engine, oa_matrix *m) {
  return m && !oa_failed(engine->ctx) && add_holding(engine, (oa_holding){.matrix = m}) ? oa_retain(m) : NULL;
}

void *oa_engine_block(oa_engine *engine, size_t bytes) {
  void *block = oa_allocate(engine->ctx, bytes);
  if (block && add_holding(engine, (oa_holding){.block = block})) return block;
  free(block);
  return NULL;
}

static void release_from_depth(oa_engine *engine, int depth) {
  size_t remaining = 0;
  for (size_t i = 0; i < engine->holding_count; i++) {
    oa_holding holding = engine->holdings[i];
    if (holding.depth < depth) {
      engine->holdings[remaining++] = holding;
    } else {
      oa_release(engine->ctx, holding.matrix);
      free(holding.block);
    }
  }
  engine->holding_count = remaining;
}

void oa_engine_end(oa_engine *engine) {
  release_from_depth(engine, 0);
  free(engine->holdings);
  engine->holdings = NULL;
  engine->holding_capacity = 0;
}

void oa_scope_begin(oa_engine *engine) { engine->depth++; }

void oa_scope_end(oa_engine *engine) {
  if (engine->depth > 0) {
    release_from_depth(engine, engine->depth--);
    return;
  }
  oa_frame enclosing = oa_engine_enter(engine, __func__);
  oa_fail(engine->ctx, "no scope is open");
  oa_engine_leave(engine, enclosing);
}

// The latest hold on `m`. NULL for NULL, and with an error if there is none.
static oa_holding *find_holding(oa_engine *engine, const char *function, const oa_matrix *m) {
  if (!m) return NULL;
  for (size_t i = engine->holding_count; i-- > 0;) {
    if (engine->holdings[i].matrix == m) return &engine->holdings[i];
  }
  oa_frame enclosing = oa_engine_enter(engine, function);
  oa_fail(engine->ctx, "the matrix was already freed, by hand or by its scope, or it is another engine's");
  oa_engine_leave(engine, enclosing);
  return NULL;
}

oa_matrix *oa_matrix_keep(oa_engine *engine, oa_matrix *m) {
  oa_holding *holding = find_holding(engine, __func__, m);
  if (!holding) return NULL;
  holding->depth = 0;
  return m;
}

void oa_matrix_free(oa_engine *engine, oa_matrix *m) {
  oa_holding *holding = find_holding(engine, __func__, m);
  if (!holding) return;
  const oa_holding *last = &engine->holdings[--engine->holding_count];
  memmove(holding, holding + 1, (size_t)(last - holding) * sizeof *holding);
  oa_release(engine->ctx, m);
}
