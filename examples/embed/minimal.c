// A host that lets an untrusted script learn from its own arrays, within limits on memory and time.
//   cc minimal.c $(pkg-config --cflags --libs oa-lua)
#include <lua.h>
#include <oa/oa_lua.h>
#include <stdio.h>

static const char script[] = "local model = nn.Sequential { nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1) }\n"
                             "local optimizer = optim.Adam(model:parameters(), { lr = 0.02 })\n"
                             "for step = 1, 300 do\n"
                             "  optimizer:zeroGrad()\n"
                             "  oa.mseLoss(model(inputs), targets):backward()\n"
                             "  optimizer:step()\n"
                             "end\n"
                             "oa.noGrad(function() guesses:assign(model(inputs)) end)\n";

// Makes a global matrix of `elements` themselves: nothing is copied.
static void share(lua_State *L, const char *name, float *elements, int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  oa_lua_push(L, oa_any_matrix(oa_matrix_wrap(oa_lua_engine(L), "f32", shape, 2, elements, NULL, NULL)));
  lua_setglobal(L, name);
}

int main(void) {
  float inputs[] = {0, 0, 0, 1, 1, 0, 1, 1}, targets[] = {0, 1, 1, 0}, guesses[4] = {0};
  oa_options options = OA_OPTIONS_INIT;
  options.memory_limit = 16 << 20;
  lua_State *L = oa_lua_newstate(&options, OA_LUA_RESTRICTED);
  if (!L) return 1;
  share(L, "inputs", inputs, 4, 2);
  share(L, "targets", targets, 4, 1);
  share(L, "guesses", guesses, 4, 1);

  oa_engine_set_deadline(oa_lua_engine(L), 10000);
  oa_result result = oa_lua_run(L, script, sizeof script - 1, "xor.lua", 0);
  if (result != OA_SUCCESS) fprintf(stderr, "%s\n", lua_tostring(L, -1));
  for (int i = 0; i < 4; i++) printf("%g xor %g = %.2f\n", inputs[2 * i], inputs[2 * i + 1], guesses[i]);
  lua_close(L);
  return result != OA_SUCCESS;
}
