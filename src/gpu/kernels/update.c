// Launches the optimizers' steps, clipping, and the lengths that it needs.
#include <math.h>

#include "core/kernels/update.h"
#include "gpu/dispatch.h"

extern const oa_gpu_shader oa_shader_update, oa_shader_length;

typedef struct oa_gpu_update_entry oa_gpu_update_entry;

enum { MOST_ENTRIES = OA_GPU_TABLE_BYTES / sizeof(oa_gpu_update_entry) }; // matrices in one dispatch

// Each workgroup takes a piece. Many read one count, so the counts grow in a second dispatch, with an invocation each.
static void update_some(oa_gpu *gpu, const oa_launch *launch, int first, int count, bool counting) {
  const oa_update_params *params = launch->params.data;
  const oa_update_settings *settings = &params->settings;
  oa_gpu_update_entry entries[MOST_ENTRIES];
  for (int i = 0; i < count; i++) {
    oa_matrix *const *outputs = launch->outputs.items + (ptrdiff_t)(first + i) * OA_UPDATE_OUTPUTS;
    oa_matrix *const *inputs = launch->inputs.items + (ptrdiff_t)(first + i) * OA_UPDATE_INPUTS;
    entries[i] = (oa_gpu_update_entry){oa_gpu_writes(gpu, outputs[OA_UPDATED_VALUE]),
                                       oa_gpu_writes(gpu, outputs[OA_UPDATED_MOMENTUM]),
                                       oa_gpu_writes(gpu, outputs[OA_UPDATED_SQUARE]),
                                       oa_gpu_writes(gpu, outputs[OA_UPDATED_MEAN]),
                                       oa_gpu_writes(gpu, outputs[OA_UPDATED_COUNT]),
                                       oa_gpu_reads(gpu, inputs[OA_UPDATE_GRADIENT]),
                                       oa_gpu_reads(gpu, inputs[OA_UPDATE_DIRECTION]),
                                       (int32_t)(params->first_piece[first + i] - params->first_piece[first]),
                                       (int32_t)oa_elements(outputs[OA_UPDATED_VALUE]),
                                       (int32_t)outputs[OA_UPDATED_VALUE]->dtype,
                                       0};
  }
  bool averages = settings->method == OA_ADAM || settings->method == OA_MUON;
  struct {
    oa_address rate, faulted;
    int32_t entries, method, counting, nesterov, decoupled;
    float momentum_kept, entering, square_kept, square_new, log_beta1, log_beta2, eps, decay, limit;
  } args = {oa_gpu_reads(gpu, launch->inputs.items[launch->inputs.count - 1]),
            oa_gpu_fault_flag(gpu),
            count,
            (int32_t)settings->method,
            counting,
            settings->nesterov,
            settings->decoupled,
            (float)settings->momentum,
            (float)(1 - (averages ? settings->momentum : settings->dampening)),
            (float)settings->square_kept,
            (float)(1 - settings->square_kept),
            (float)log(settings->momentum),
            (float)log(settings->square_kept),
            (float)settings->eps,
            (float)settings->weight_decay,
            (float)settings->limit};
  int64_t pieces = params->first_piece[first + count] - params->first_piece[first];
  oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_update,
                                     .groups = counting ? oa_gpu_groups(count) : pieces,
                                     .arguments = OA_PARAMS(args),
                                     .table = {entries, (size_t)count * sizeof *entries}});
}

void oa_gpu_update(oa_gpu *gpu, const oa_launch *launch) {
  int values = launch->outputs.count / OA_UPDATE_OUTPUTS;
  for (int first = 0; first < values; first += MOST_ENTRIES) {
    int count = (int)oa_min(values - first, MOST_ENTRIES);
    update_some(gpu, launch, first, count, false);
    if (launch->outputs.items[OA_UPDATED_COUNT]) update_some(gpu, launch, first, count, true);
  }
}

void oa_gpu_length(oa_gpu *gpu, const oa_launch *launch) {
  const oa_length_params *params = launch->params.data;
  for (int first = 0; first < launch->inputs.count; first += MOST_ENTRIES) {
    int count = (int)oa_min(launch->inputs.count - first, MOST_ENTRIES);
    int64_t done = params->first_piece[first];
    oa_gpu_update_entry entries[MOST_ENTRIES];
    for (int i = 0; i < count; i++) {
      const oa_matrix *x = launch->inputs.items[first + i];
      entries[i] = (oa_gpu_update_entry){.value = oa_gpu_reads(gpu, x),
                                         .first_piece = (int32_t)(params->first_piece[first + i] - done),
                                         .elements = (int32_t)oa_elements(x),
                                         .dtype = (int32_t)x->dtype};
    }
    struct {
      oa_address lengths, reduced;
      int32_t entries, piece, done;
    } args = {oa_gpu_writes(gpu, launch->outputs.items[0]), oa_gpu_writes(gpu, launch->outputs.items[1]), count,
              (int32_t)params->piece, (int32_t)done};
    int64_t loops = 2 * oa_gpu_groups(args.piece) + 48;
    oa_gpu_run(gpu, &(oa_gpu_dispatch){.shader = &oa_shader_length,
                                       .groups = params->first_piece[first + count] - done,
                                       .arguments = OA_PARAMS(args),
                                       .table = {entries, (size_t)count * sizeof *entries},
                                       .loops = loops,
                                       .work = 4 * loops});
  }
}
