#include "lua/binding/signature.h"

#include <string.h>

#include "core/autograd.h"

enum { MOST_DEPTH = 8, MOST_VALUES = 1 << 16 };
enum { INTEGER_TAG = 100, MATRIX_TAG, END_TAG }; // beside Lua's own types

typedef struct {
  lua_State *L;
  enum { MEASURING, WRITING, MATCHING, VERIFYING } purpose;
  oa_lua_signature *signature;
  oa_lua_state *state;
  uint64_t passed; // the state's `matrices_passed` when it began
  int anchors;
  size_t position;
  int matrix_count, value_count;
  bool differs;
} walk;

static inline void add_bytes(walk *w, const void *bytes, size_t size) {
  w->differs = w->differs || (w->purpose != MEASURING && size > w->signature->size - w->position);
  if (w->differs) return;
  if (w->purpose == WRITING) memcpy(w->signature->bytes + w->position, bytes, size);
  if (w->purpose == MATCHING || w->purpose == VERIFYING) {
    w->differs = memcmp(w->signature->bytes + w->position, bytes, size) != 0;
  }
  w->position += size;
}

static void add_tagged(walk *w, int tag, int64_t word) { add_bytes(w, (int64_t[]){tag, word}, sizeof(int64_t[2])); }

// A function can tell whether two arguments are the same handle, so the position of its first one counts.
static void add_matrix(walk *w, oa_lua_handle *handle) {
  oa_matrix *m = handle->matrix;
  if (handle->passed <= w->passed) handle->passed = ++w->state->matrices_passed;
  int graph = !m->node ? 0 : m->node->rule ? 1 : 2;
  add_tagged(w, MATRIX_TAG, (intptr_t)oa_device_of(m));
  bool borrowed = m->storage->original->give_back != NULL; // and so may overlap any other
  add_bytes(w, (int[]){m->dtype, m->quantization, graph, borrowed, m->shape.rank, (int)(handle->passed - w->passed)},
            sizeof(int[6]));
  for (int axis = 0; axis < m->shape.rank; axis++) {
    add_bytes(w, (int64_t[]){m->shape.size[axis], m->stride[axis]}, sizeof(int64_t[2]));
  }
  w->differs = w->differs || (w->purpose != MEASURING && w->matrix_count == w->signature->matrix_count);
  if (w->purpose == VERIFYING && !w->differs) w->differs = w->signature->matrices[w->matrix_count] != m;
  if (w->purpose != MEASURING && !w->differs) w->signature->matrices[w->matrix_count] = m;
  w->matrix_count++;
}

static void add_object(walk *w, int index) {
  add_tagged(w, lua_type(w->L, index), (intptr_t)lua_topointer(w->L, index));
  if (w->purpose != WRITING) return;
  lua_pushvalue(w->L, index);
  lua_pushboolean(w->L, true);
  lua_rawset(w->L, w->anchors);
}

static void add_value(walk *w, int index, int depth);

static void add_table(walk *w, int index, int depth) {
  lua_State *L = w->L;
  if (lua_getmetatable(L, index)) {
    lua_pop(L, 1);
    add_object(w, index);
    return;
  }
  if (depth == MOST_DEPTH) {
    oa_lua_raise(L, lua_pushfstring(L, "capture: an argument is nested more than %d deep, or holds itself", depth));
  }
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  add_tagged(w, LUA_TTABLE, 0);
  int top = lua_gettop(L);
  for (lua_pushnil(L); !w->differs && lua_next(L, index); lua_pop(L, 1)) {
    bool plain_key = !lua_istable(L, top + 1) && !lua_isuserdata(L, top + 1);
    plain_key ? add_value(w, top + 1, depth + 1) : add_object(w, top + 1);
    add_value(w, top + 2, depth + 1);
  }
  lua_settop(L, top);
  add_tagged(w, END_TAG, 0);
}

static void add_number(walk *w, int index) {
  if (lua_isinteger(w->L, index)) {
    add_tagged(w, INTEGER_TAG, lua_tointeger(w->L, index));
    return;
  }
  add_tagged(w, LUA_TNUMBER, 0);
  add_bytes(w, &(double){lua_tonumber(w->L, index)}, sizeof(double));
}

static void add_value(walk *w, int index, int depth) {
  lua_State *L = w->L;
  if (++w->value_count > MOST_VALUES) {
    oa_lua_raise(L, lua_pushfstring(L, "capture: the arguments hold more than %d values; pass matrices", MOST_VALUES));
  }
  oa_lua_handle *handle = oa_lua_handle_in(L, w->state, index);
  if (handle && handle->matrix) {
    add_matrix(w, handle);
    return;
  }
  int type = lua_type(L, index);
  size_t length = 0;
  const char *text = type == LUA_TSTRING ? lua_tolstring(L, index, &length) : NULL;
  switch (type) {
  case LUA_TNIL:
  case LUA_TBOOLEAN: add_tagged(w, type, lua_toboolean(L, index)); break;
  case LUA_TNUMBER: add_number(w, index); break;
  case LUA_TSTRING:
    add_tagged(w, type, (int64_t)length);
    add_bytes(w, text, length);
    break;
  case LUA_TTABLE: add_table(w, index, depth); break;
  default: add_object(w, index);
  }
}

static void add_call(walk *w, int first, int last) {
  const oa_lua_state *state = w->state = oa_lua_state_of(w->L);
  w->passed = state->matrices_passed;
  const oa_lua_thread *thread = oa_lua_thread_in(w->L, state);
  const int64_t modes[] = {(int64_t)state->evaluating, (intptr_t)state->ctx->default_device,
                           state->ctx->rounds_products, !thread || thread->tracking};
  add_bytes(w, modes, sizeof modes);
  for (int index = first; index <= last && !w->differs; index++) add_value(w, index, 0);
}

oa_lua_signature oa_lua_measure_signature(lua_State *L, int first, int last) {
  walk w = {.L = L, .purpose = MEASURING};
  add_call(&w, first, last);
  return (oa_lua_signature){.size = w.position, .matrix_count = w.matrix_count};
}

void oa_lua_write_signature(lua_State *L, int first, int last, oa_lua_signature *signature, int anchors) {
  walk w = {.L = L, .purpose = WRITING, .signature = signature, .anchors = anchors};
  add_call(&w, first, last);
  if (w.differs || w.position != signature->size) oa_lua_raise(L, "capture: a finalizer changed the arguments");
}

bool oa_lua_match_signature(lua_State *L, int first, int last, oa_lua_signature *signature) {
  walk w = {.L = L, .purpose = MATCHING, .signature = signature};
  add_call(&w, first, last);
  return !w.differs && w.position == signature->size;
}

bool oa_lua_verify_signature(lua_State *L, int first, int last, oa_lua_signature *signature) {
  walk w = {.L = L, .purpose = VERIFYING, .signature = signature};
  add_call(&w, first, last);
  return !w.differs && w.position == signature->size;
}
