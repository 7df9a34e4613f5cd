// Appends what the driver says about the device, and about each pipeline that it compiles, to the file that
// OA_VULKAN_REPORT names. A line is a kind and then NAME=VALUE fields, with tabs between them.
#include <inttypes.h>
#include <stdlib.h>

#include "gpu/vulkan.h"

bool oa_gpu_open_report(oa_vulkan *v) {
  const char *path = getenv("OA_VULKAN_REPORT");
  if (!path || !*path) return true;
  v->report = fopen(path, "a");
  return OA_CHECK(v->gpu.ctx, v->report, "cannot write OA_VULKAN_REPORT's file, '%s'", path);
}

void oa_gpu_report_device(const oa_vulkan *v) {
  if (!v->report) return;
  const oa_gpu_adapter *a = &v->adapter;
  fprintf(v->report, "device\tname=%s\tdriver=%s\tcores=%d\tsubgroup=%d\tshared bytes=%d\ttile=%dx%dx%d",
          a->properties.deviceName, a->driver, v->gpu.cores, v->gpu.subgroup_size, v->gpu.shared_bytes, a->tile.m,
          a->tile.n, a->tile.k);
  fprintf(v->report, "\tmemory MiB=%" PRIu64 "\tunified=%d\tlocal tables=%d\tqueue family=%" PRIu32 "\n",
          a->capacity >> 20, a->is_unified, (v->tables.kind & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) != 0,
          a->queue_family);
  fflush(v->report);
}

static void write_statistics(const oa_vulkan *v, const VkPipelineExecutableInfoKHR *executable) {
  VkPipelineExecutableStatisticKHR statistics[48];
  uint32_t count = OA_COUNT(statistics);
  for (uint32_t i = 0; i < count; i++)
    statistics[i] = (VkPipelineExecutableStatisticKHR){.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
  if (v->vk.vkGetPipelineExecutableStatisticsKHR(v->handle, executable, &count, statistics) < VK_SUCCESS) return;
  for (const VkPipelineExecutableStatisticKHR *s = statistics; s < statistics + count; s++) {
    double value = s->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR    ? s->value.b32
                   : s->format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR ? s->value.f64
                                                                                      : (double)s->value.i64;
    fprintf(v->report, "\t%s=%.12g", s->name, value);
  }
}

// Drivers list their stages in order, so the last is the machine code.
static void write_code(const oa_vulkan *v, const VkPipelineExecutableInfoKHR *executable) {
  VkPipelineExecutableInternalRepresentationKHR stages[8];
  uint32_t count = OA_COUNT(stages);
  for (uint32_t i = 0; i < count; i++) {
    stages[i] = (VkPipelineExecutableInternalRepresentationKHR){
        .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR};
  }
  PFN_vkGetPipelineExecutableInternalRepresentationsKHR list = v->vk.vkGetPipelineExecutableInternalRepresentationsKHR;
  if (list(v->handle, executable, &count, stages) < VK_SUCCESS || count == 0 || !stages[count - 1].isText) return;
  char *text = stages[count - 1].pData = calloc(stages[count - 1].dataSize + 1, 1);
  if (text && list(v->handle, executable, &count, stages) >= VK_SUCCESS) fprintf(v->report, "%s\n", text);
  free(text);
}

void oa_gpu_report_pipeline(const oa_vulkan *v, const oa_gpu_dispatch *dispatch, oa_gpu_variant variant,
                            VkPipeline pipeline) {
  if (!v->report) return;
  const char *op = v->gpu.ctx->frame.op;
  fprintf(v->report, "pipeline\tshader=%s\top=%s\tthreads=%d\tconstants=", dispatch->shader->name, op ? op : "",
          oa_gpu_threads_of(dispatch));
  int count = OA_GPU_CONSTANTS;
  while (count > 1 && dispatch->constants[count - 1] == 0) count--;
  for (int i = 0; i < count; i++) fprintf(v->report, "%s%" PRIu32, i > 0 ? "," : "", dispatch->constants[i]);
  fprintf(v->report, "%s%s", variant.in_place ? " in place" : "", variant.shared ? " shared" : "");
  VkPipelineExecutableInfoKHR executable = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                            .pipeline = pipeline};
  if (v->adapter.describes_pipelines) write_statistics(v, &executable);
  fputc('\n', v->report);
  if (v->adapter.describes_pipelines && v->switches.code) write_code(v, &executable);
  fflush(v->report);
}
