// libFuzzer's entry points. `--target=NAME` chooses what is fuzzed; each input gets a context of its own.
#include <stdio.h>
#include <stdlib.h>

#include "api/backends.h"
#include "core/cpu/cpu.h"
#include "formats/elements.h"
#include "fuzz.h"

#define TARGET_FLAG "--target="

enum { MEMORY_LIMIT = 4 << 20, MOST_CHUNKS = 500 };

// The first four differ in their seeds.
static const struct {
  const char *name;
  fuzz_target *run;
} targets[] = {
    {"safetensors", fuzz_load}, {"npy", fuzz_load}, {"npz", fuzz_load},    {"gguf", fuzz_load},     {"idx", fuzz_idx},
    {"onnx", fuzz_onnx},        {"csv", fuzz_csv},  {"image", fuzz_image}, {"tokens", fuzz_tokens}, {"ops", fuzz_ops},
};

static fuzz_target *target;
static volatile uint8_t seen;

static void read_bytes(const void *bytes, size_t size) {
  for (size_t i = 0; bytes && i < size; i++) seen = ((const uint8_t *)bytes)[i];
}

void inspect(oa_context *ctx, oa_value value) {
  if (oa_failed(ctx)) return;
  if (value.type == OA_STRING) read_bytes(value.text, value.length);
  if (value.type == OA_MATRIX) read_bytes(oa_host_elements(ctx, value.matrix), oa_bytes(value.matrix));
  if (value.type != OA_TABLE) return;
  for (int i = 0; i < value.table->item_count; i++) inspect(ctx, value.table->items[i]);
  for (int i = 0; i < value.table->field_count; i++) {
    read_bytes(value.table->fields[i].name, strlen(value.table->fields[i].name));
    inspect(ctx, value.table->fields[i].value);
  }
}

static const char *stop_long_work(void *chunks) { return ++*(int *)chunks > MOST_CHUNKS ? "enough" : NULL; }

int LLVMFuzzerInitialize(int *count, char ***arguments) {
  for (int i = 1; i < *count; i++) {
    const char *argument = (*arguments)[i];
    for (int j = 0; strncmp(argument, TARGET_FLAG, strlen(TARGET_FLAG)) == 0 && j < OA_COUNT(targets); j++) {
      if (strcmp(argument + strlen(TARGET_FLAG), targets[j].name) == 0) target = targets[j].run;
    }
  }
  if (target) return 0;
  fputs("Give " TARGET_FLAG " one of:", stderr);
  for (int i = 0; i < OA_COUNT(targets); i++) fprintf(stderr, " %s", targets[i].name);
  fputs("\n", stderr);
  exit(EXIT_FAILURE);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  int chunks = 0;
  oa_context *ctx = oa_context_new(oa_backends);
  if (!ctx) abort();
  ctx->host.data = &chunks;
  ctx->host.should_stop = stop_long_work;
  ctx->host.memory_limit = MEMORY_LIMIT;
  ctx->generator.key = 0; // so that a finding can be repeated
  oa_cpu_set_thread_count(ctx, 1);

  oa_frame enclosing = oa_enter(ctx, "fuzz");
  target(ctx, (fuzz_input){bytes, size});
  oa_leave(ctx, enclosing);
  if (ctx->live_objects != 0) {
    fputs("A matrix or a graph node outlived its frame.\n", stderr);
    abort();
  }
  oa_context_free(ctx);
  return 0;
}
