// <oa/oa_program.h>: what passes between a host and a program, and what is refused.
#include <math.h>
#include <oa/oa_program.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define SUCCEEDS(call) EXPECT((call) == OA_SUCCESS)
#define FAILS(call, words) EXPECT((call) != OA_SUCCESS && strstr(oa_program_error(program), words))

static oa_program *program;

static void expect(bool holds, const char *condition, int line) {
  if (holds) return;
  printf("line %d: %s\n%s\n", line, condition, oa_program_error(program));
  exit(EXIT_FAILURE);
}

static oa_result load(const char *source) { return oa_program_load_script(program, source, strlen(source)); }

static oa_result call(const char *name, const oa_array *input, const oa_array *output) {
  return oa_program_call(program, name, input, input != NULL, output, output != NULL);
}

static void pass_values(void) {
  SUCCEEDS(
      load("\xEF\xBB\xBF#!/usr/bin/env oa-lua\n"
           "function describe(value) return math.type(value) or type(value) end\n"
           "function several() return oa.arange(6):reshape { 2, 3 }:permute { 1, 0 }, 7, true, { 1.5, 2 }, nil, 1 end\n"
           "return { same = function(...) return ... end, empty = function() return oa.zeros { 0, 2 } end }"));
  char kind[7];
  int64_t large = INT64_MAX - 1, back = 0;
  SUCCEEDS(call("describe", &(oa_array){&large, "i64", 0, {0}}, &(oa_array){kind, "text", 1, {7}}));
  EXPECT(memcmp(kind, "integer", 7) == 0);
  SUCCEEDS(call("same", &(oa_array){&large, "i64", 0, {0}}, &(oa_array){&back, "i64", 0, {0}}));
  EXPECT(back == large);

  float turned[6] = {0}, seven = 0;
  const oa_array outputs[] = {{turned, NULL, 2, {3, 2}}, {&seven, "f32", 0, {0}}};
  SUCCEEDS(oa_program_call(program, "several", NULL, 0, outputs, 2));
  EXPECT(turned[1] == 3 && turned[4] == 2 && seven == 7 && oa_program_result_count(program) == 4);
  const oa_array *result = oa_program_result(program, 0);
  EXPECT(strcmp(result->dtype, "i32") == 0 && result->rank == 2 && result->shape[0] == 3);
  EXPECT(((int32_t *)result->elements)[1] == 3);
  result = oa_program_result(program, 2);
  EXPECT(strcmp(result->dtype, "bool") == 0 && result->rank == 0 && *(char *)result->elements);
  EXPECT(((double *)oa_program_result(program, 3)->elements)[0] == 1.5 && !oa_program_result(program, 4));
  SUCCEEDS(call("empty", NULL, &(oa_array){NULL, "f32", 1, {0}}));

  // One output that does not fit leaves all of them alone.
  turned[1] = -1;
  FAILS(oa_program_call(program, "several", NULL, 0, (oa_array[]){outputs[0], outputs[0]}, 2),
        "result 1 of several has 1 elements, but its output has 6");
  EXPECT(turned[1] == -1 && oa_program_result_count(program) == 0);
}

static void refuse_bad_calls(void) {
  float one = 1;
  FAILS(call("missing", NULL, NULL), "no script has defined a global \"missing\"");
  FAILS(call(NULL, NULL, NULL), "the name is NULL");
  FAILS(call("same", &(oa_array){&one, "float", 1, {1}}, NULL), "input 0: oa_matrix_new: dtype must be one of");
  FAILS(call("same", &(oa_array){&one, "float", 0, {0}}, NULL), "dtype must be one of");
  FAILS(call("same", &(oa_array){&one, "f32", 9, {1}}, NULL), "input 0 needs a rank from 0 to 8");
  FAILS(call("same", &(oa_array){&one, "f32", 1, {-1}}, NULL), "input 0 has a negative size");
  FAILS(call("same", &(oa_array){NULL, "f32", 1, {1}}, NULL), "input 0 has NULL for its elements");
  FAILS(call("same", NULL, &(oa_array){&one, "f32", 0, {0}}), "result 0 is nil");
  FAILS(call("several", NULL, &(oa_array){&one, "text", 1, {4}}), "which is no text");
  FAILS(call("describe", &(oa_array){&one, "f32", 0, {0}}, &(oa_array){&one, "f32", 0, {0}}), "which is no f32");
  FAILS(oa_program_call(program, "same", NULL, 1, NULL, 0), "the arrays are NULL");
  FAILS(load("x ="), "script:1:");
  FAILS(load("os.exit(3)"), "cannot end a host");
  FAILS(call("oa", NULL, NULL), "wrap that in a global function");
  oa_engine_set_deadline(oa_program_engine(NULL), 1);
  FAILS(load("\x1BLua"), "binary chunk");
  FAILS(load("return nn.Linear(1, 1)"), "needs names");
  FAILS(oa_program_load_script(program, "/no/such.lua", OA_PATH), "cannot read /no/such.lua");
  FAILS(oa_program_load_onnx(program, "model", "junk", 4), "onnx.load");
  SUCCEEDS(call("same", NULL, NULL));
  EXPECT(!*oa_program_error(program));
}

static void run_in_slices(void) {
  SUCCEEDS(load("function count(n) for i = 1, n do coroutine.yield() end assert(n < 5, 'too far') return n end"));
  int32_t n = 3, result = 0, slices = 0;
  const oa_array input = {&n, "i32", 0, {0}}, output = {&result, "i32", 0, {0}};
  bool finished = false;
  FAILS(oa_program_resume(program, "count", 1, &finished, NULL, 0), "has not been started");
  SUCCEEDS(oa_program_start(program, "count", &input, 1));
  FAILS(oa_program_resume(program, "count", NAN, &finished, NULL, 0), "at least 0");
  SUCCEEDS(oa_program_resume(program, "count", 0, &finished, NULL, 0));
  SUCCEEDS(oa_program_start(program, "count", &input, 1)); // which drops the first
  for (; !finished; slices++) SUCCEEDS(oa_program_resume(program, "count", 0, &finished, &output, 1));
  EXPECT(slices == 4 && result == 3);

  n = 5;
  SUCCEEDS(oa_program_start(program, "count", &input, 1));
  FAILS(oa_program_resume(program, "count", INFINITY, &finished, NULL, 0), "too far");
  EXPECT(finished);
  SUCCEEDS(oa_program_start(program, "count", &input, 1));
}

static void save_and_restore(void) {
  SUCCEEDS(load("run = { model = nn.Linear(2, 2), step = 5 } before = run.model.weight:sum():scalar() number = 1"));
  FAILS(oa_program_save(program, "number", NULL), "must be a table or a model");
  SUCCEEDS(oa_program_save(program, "run", NULL));
  const oa_array *bytes = oa_program_result(program, 0);
  SUCCEEDS(load("run = { model = nn.Linear(2, 2), step = 9 }"));
  FAILS(oa_program_restore(program, "run", bytes->elements, (size_t)bytes->shape[0] - 1), "truncated");
  SUCCEEDS(load("assert(run.step == 9)"));
  SUCCEEDS(oa_program_restore(program, "run", bytes->elements, (size_t)bytes->shape[0]));
  SUCCEEDS(load("assert(run.step == 5 and run.model.weight:sum():scalar() == before)"));
}

static void infer_while_training(void) {
  SUCCEEDS(load(
      "model = nn.Sequential { nn.Linear(2, 2), nn.Dropout(0.9) } local optimizer = optim.SGD(model:parameters())\n"
      "step = oa.capture(function(x) optimizer:zeroGrad() model(x):sum():backward() optimizer:step() end)\n"
      "function saved() return oa.serializeCheckpoint { brain = model } end"));
  float x[] = {1, 2}, before[2], after[2];
  const oa_array input = {x, "f32", 2, {1, 2}};
  bool finished;
  SUCCEEDS(call("model", &input, &(oa_array){before, "f32", 1, {2}}));
  SUCCEEDS(load("assert(model.training and model[2].training)"));
  SUCCEEDS(call("saved", NULL, NULL));
  const oa_array *bytes = oa_program_result(program, 0);
  for (int i = 0; i < 2; i++) {
    SUCCEEDS(oa_program_start(program, "step", &input, 1));
    SUCCEEDS(oa_program_resume(program, "step", 0, &finished, NULL, 0));
  }
  SUCCEEDS(oa_program_restore(program, "model", bytes->elements, (size_t)bytes->shape[0]));
  if (!finished) SUCCEEDS(oa_program_resume(program, "step", 0, &finished, NULL, 0));
  SUCCEEDS(call("model", &input, &(oa_array){after, "f32", 1, {2}}));
  EXPECT(finished && before[0] == after[0] && before[1] == after[1] && before[0] != 0 && before[1] != 0);
  SUCCEEDS(load("model:eval() model[2]:train()"));
  SUCCEEDS(call("model", &input, &(oa_array){after, "f32", 1, {2}}));
  EXPECT(before[0] == after[0] && before[1] == after[1]);
}

static void restart_a_failing_step(void) {
  SUCCEEDS(load("local rows = nn.Embedding(3, 2) step = oa.capture(function(ids) return rows(ids):sum() end)"));
  int32_t id = 1;
  const oa_array input = {&id, "i32", 1, {1}};
  bool finished;
  for (int i = 0; i < 3; i++) SUCCEEDS(call("step", &input, NULL));
  id = 77;
  SUCCEEDS(oa_program_start(program, "step", &input, 1));
  FAILS(oa_program_start(program, "step", &input, 1), "77");
  FAILS(oa_program_resume(program, "step", 0, &finished, NULL, 0), "has not been started");
  id = 2;
  SUCCEEDS(oa_program_start(program, "step", &input, 1));
  SUCCEEDS(oa_program_resume(program, "step", INFINITY, &finished, NULL, 0));
  EXPECT(finished);
}

static void call_back(void *user, const char *text, size_t length) {
  (void)text, (void)length;
  *(oa_result *)user = call("spin", NULL, NULL);
}

// The script at `path` defines `spin`, which never ends.
static void restrict_a_mod(const char *path) {
  oa_result inner = OA_SUCCESS;
  oa_options options = OA_OPTIONS_INIT;
  options.memory_limit = 8 << 20;
  options.log = call_back;
  options.user = &inner;
  program = oa_program_new(&options, true);
  SUCCEEDS(oa_program_load_script(program, path, OA_PATH));
  SUCCEEDS(load("assert(not io) model = nn.Linear(2, 2) print 'from within'"));
  EXPECT(inner == OA_ERROR);
  FAILS(oa_program_save(program, "model", path), "restricted mode");
  float x[] = {1, 2}, y[2];
  SUCCEEDS(call("model", &(oa_array){x, "f32", 2, {1, 2}}, &(oa_array){y, "f32", 1, {2}}));
  void *many = calloc(16 << 20, 1);
  EXPECT(call("model", &(oa_array){many, "u8", 1, {16 << 20}}, NULL) == OA_ERROR_MEMORY);
  free(many);
  oa_engine_set_deadline(oa_program_engine(program), 20);
  EXPECT(call("spin", NULL, NULL) == OA_ERROR_DEADLINE);
  oa_engine_set_deadline(oa_program_engine(program), INFINITY);
  SUCCEEDS(load("model = nil"));
  oa_program_free(program);
}

int main(int argc, char **argv) {
  program = oa_program_new(NULL, false);
  EXPECT(argc == 2 && program && oa_version() == OA_VERSION);
  pass_values();
  refuse_bad_calls();
  run_in_slices();
  save_and_restore();
  infer_while_training();
  restart_a_failing_step();
  oa_program_free(program);
  restrict_a_mod(argv[1]);
}
