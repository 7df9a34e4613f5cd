#include "lua/binding/guards.h"

#include <string.h>

// The kinds of place, which reach.lua numbers alike. INDEXED is a field that is read through `__index`.
enum { UPVALUE = 1, FIELD, INDEXED, METATABLE, CONTENTS };
enum { OBJECT = 100, INTEGER, ANY_MATRIX, END }; // beside Lua's own types

// What a value must be. An object is known by its address, which no other can take while its anchor lives.
typedef struct {
  int type;
  int64_t bits;
} mark;

// A place is a mark whose type is its kind and whose bits are an upvalue's number. The mark of its value follows, or
// those of a table's keys and values and then END. The user value is a weak array of anchors: each place's holder, each
// place's key, and then the other objects.
//
// The places after the first `gate` can change only if the state's `assignments` do. Only then are they checked, and
// the anchors after `last_ungated`.
typedef struct {
  int place_count, anchor_count, gate, last_ungated;
  uint64_t assignments;
  mark marks[];
} guards;

static mark mark_of(lua_State *L, int index) {
  mark m = {lua_type(L, index), (intptr_t)lua_topointer(L, index)};
  if (m.bits) return (mark){OBJECT, m.bits};
  if (lua_isinteger(L, index)) return (mark){INTEGER, lua_tointeger(L, index)};
  if (m.type == LUA_TNUMBER) memcpy(&m.bits, &(double){lua_tonumber(L, index)}, sizeof m.bits);
  if (m.type == LUA_TBOOLEAN) m.bits = lua_toboolean(L, index);
  return m;
}

static inline bool has_mark(lua_State *L, int index, const mark *expected) {
  if (expected->type == OBJECT) return (intptr_t)lua_topointer(L, index) == expected->bits;
  if (expected->type == INTEGER) return lua_isinteger(L, index) && lua_tointeger(L, index) == expected->bits;
  if (expected->type == ANY_MATRIX) return oa_lua_to_handle(L, index) != NULL;
  mark actual = mark_of(L, index);
  return actual.type == expected->type && actual.bits == expected->bits;
}

// Pushes what a place other than CONTENTS holds, above its holder.
static inline void push_value(lua_State *L, const mark *place, int anchors, int key) {
  if (place->type == UPVALUE) {
    if (!lua_getupvalue(L, -1, (int)place->bits)) lua_pushnil(L);
  } else if (place->type == METATABLE) {
    if (!lua_getmetatable(L, -1)) lua_pushnil(L);
  } else {
    (void)lua_rawgeti(L, anchors, key);
    (void)(place->type == FIELD ? lua_rawget(L, -2) : lua_gettable(L, -2));
  }
}

// The stack is cleared only now and then, as this runs before every replay. A place leaves two values on it. More than
// a C function's usual room would make Lua grow the stack again after each collection, which allocates.
enum { BATCH = 6 };

static int first_change(lua_State *L, const guards *g, bool gated, int anchors, bool *ran_lua) {
  const mark *next = g->marks;
  int room = BATCH, places = g->place_count;
  for (int number = 1, last = gated ? places : g->gate; number <= last; number++) {
    if (room-- == 0) lua_settop(L, anchors), room = BATCH - 1;
    if (lua_rawgeti(L, anchors, number) == LUA_TNIL) return number;
    const mark *place = next++;
    if (place->type == CONTENTS) {
      for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1), next += 2) {
        if (!has_mark(L, -2, next) || !has_mark(L, -1, next + 1)) return number;
      }
      if (next++->type != END) return number;
    } else {
      if (place->type == INDEXED) *ran_lua = true;
      push_value(L, place, anchors, places + number);
      if (!has_mark(L, -1, next++)) return number;
    }
  }
  for (int i = 2 * places + 1, last = gated ? g->anchor_count : g->last_ungated; i <= last; i++) {
    if (room-- == 0) lua_settop(L, anchors), room = BATCH - 1;
    if (lua_rawgeti(L, anchors, i) == LUA_TNIL) return places + 1;
  }
  return 0;
}

int oa_lua_find_change(lua_State *L, uint64_t assignments, bool *ran_lua) {
  luaL_checkstack(L, 2 * BATCH + 3, NULL);
  int top = lua_gettop(L);
  guards *g = lua_touserdata(L, top);
  lua_getiuservalue(L, top, 1);
  int number = first_change(L, g, g->assignments != assignments, top + 1, ran_lua);
  if (number == 0) g->assignments = assignments;
  lua_settop(L, top - 1);
  return number;
}

static int count_assignment(lua_State *L) {
  oa_lua_state_of(L)->assignments++;
  return 0;
}

typedef struct {
  mark *next, *end;
} writer;

static void write_mark(lua_State *L, writer *w, mark m) {
  if (w->next == w->end) oa_lua_raise(L, "capture: a finalizer changed a table that the function uses");
  *w->next++ = m;
}

// The mark of the value on top of the stack, which it pops.
static void write_value(lua_State *L, writer *w, int notes) {
  mark m = mark_of(L, -1);
  write_mark(L, w, lua_rawget(L, notes) == LUA_TNIL ? m : (mark){ANY_MATRIX, 0});
  lua_pop(L, 1);
}

// newGuards(kinds, anchors, anchorCount, entryCount, notes, gate, lastUngated) guards what the places hold now, with
// `entryCount` entries in all their tables. In the place of a key of `notes`, any matrix will do.
static int new_guards(lua_State *L) {
  int count = (int)lua_rawlen(L, 1), anchors = 2, notes = 5;
  size_t marks = 2 * ((size_t)count + (size_t)lua_tointeger(L, 4));
  guards *g = lua_newuserdatauv(L, sizeof *g + marks * sizeof(mark), 1);
  *g = (guards){count, (int)lua_tointeger(L, 3), (int)lua_tointeger(L, 6), (int)lua_tointeger(L, 7),
                oa_lua_state_of(L)->assignments};
  writer w = {g->marks, g->marks + marks};
  for (int number = 1, top = lua_gettop(L); number <= count; number++, lua_settop(L, top)) {
    (void)lua_rawgeti(L, 1, number);
    (void)lua_rawgeti(L, anchors, count + number);
    mark place = {(int)lua_tointeger(L, -2), lua_tointeger(L, -1)};
    write_mark(L, &w, place);
    (void)lua_rawgeti(L, anchors, number);
    if (place.type != CONTENTS) {
      push_value(L, &place, anchors, count + number);
      write_value(L, &w, notes);
      continue;
    }
    for (lua_pushnil(L); lua_next(L, -2);) {
      write_mark(L, &w, mark_of(L, -2));
      write_value(L, &w, notes);
    }
    write_mark(L, &w, (mark){END, 0});
  }
  lua_pushvalue(L, anchors);
  lua_setiuservalue(L, -2, 1);
  return 1;
}

// What the library needs of Lua's debug library, which a host may leave out.

// upvalue(fn, number) gives its value and its name, or nothing.
static int get_upvalue(lua_State *L) {
  const char *name = lua_getupvalue(L, 1, (int)lua_tointeger(L, 2));
  lua_pushstring(L, name);
  return name ? 2 : 0;
}

static int set_upvalue(lua_State *L) {
  lua_setupvalue(L, 1, (int)lua_tointeger(L, 2));
  return 0;
}

static int raw_metatable(lua_State *L) { return lua_getmetatable(L, 1); }

// originOf(fn) gives "script", "library", "binding" or, for any other C function, "foreign".
static int origin_of(lua_State *L) {
  lua_Debug about;
  luaL_checktype(L, 1, LUA_TFUNCTION);
  bool bound = lua_getupvalue(L, 1, 1) && lua_touserdata(L, -1) == oa_lua_state_of(L);
  lua_pushvalue(L, 1);
  lua_getinfo(L, ">S", &about);
  bool built_in = strncmp(about.source, "@[oa]", strlen("@[oa]")) == 0;
  lua_pushstring(L, strcmp(about.what, "C") == 0 ? (bound ? "binding" : "foreign") : built_in ? "library" : "script");
  return 1;
}

static int loaded_modules(lua_State *L) {
  (void)lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  return 1;
}

#if LUA_VERSION_NUM >= 504
static int add_piece(lua_State *L, const void *piece, size_t size, void *buffer) {
  if (!((luaL_Buffer *)buffer)->L) luaL_buffinit(L, buffer); // not before, as `lua_dump` needs the function on top
  luaL_addlstring(buffer, piece, size);
  return 0;
}

// dump(fn) gives a Lua function's stripped code.
static int dump(lua_State *L) {
  luaL_Buffer buffer = {0};
  if (lua_dump(L, add_piece, &buffer, true) != 0) return 0;
  luaL_pushresult(&buffer);
  return 1;
}
#endif

void oa_lua_add_guard_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
    {"newGuards", new_guards},
    {"countAssignment", count_assignment},
    {"upvalue", get_upvalue},
    {"setUpvalue", set_upvalue},
    {"rawMetatable", raw_metatable},
    {"originOf", origin_of},
    {"loadedModules", loaded_modules},
#if LUA_VERSION_NUM >= 504
    {"dump", dump},
#endif
    {NULL, NULL},
  };
  oa_lua_set_plain_functions(L, functions);
}
