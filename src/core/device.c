#include "core/device.h"

#include <stdlib.h>

#include "core/forks.h"
#include "core/kept.h"
#include "core/kernels/program.h"
#include "core/mapping.h"
#include "core/observer.h"
#include "core/profile.h"

int oa_devices_list(oa_context *ctx, oa_device_info *infos, int capacity) {
  int count = 0;
  for (int i = 0; ctx->backends[i] && (i == 0 || !ctx->host.cpu_only); i++)
    count += ctx->backends[i]->list(ctx, infos + count, capacity - count);
  return count;
}

static oa_device *open_once(oa_context *ctx, const oa_backend *backend, int index) {
  if (oa_failed(ctx)) return NULL;
  bool is_cpu = backend == ctx->backends[0];
  if (ctx->host.cpu_only && !is_cpu) return oa_fail(ctx, "the host allows no device but the CPU");
  oa_device **link = &ctx->cpu;
  for (; *link; link = &(*link)->next) {
    bool named = index == OA_PREFERRED_DEVICE ? (*link)->preferred : (*link)->index == index;
    if ((*link)->driver == backend && named) return *link;
  }
  *link = backend->open(ctx, index);
  if (!*link) return NULL;
  (*link)->ctx = ctx;
  (*link)->driver = backend;
  if (!is_cpu) oa_guard_against_forks(*link);
  return *link;
}

oa_device *oa_device_open(oa_context *ctx, const char *name) {
  const oa_backend *const *backends = ctx->backends;
  for (int i = 0; backends[i]; i++) {
    size_t length = strlen(backends[i]->name);
    if (strncmp(name, backends[i]->name, length) != 0) continue;
    const char *suffix = name + length;
    if (*suffix == '\0') return open_once(ctx, backends[i], OA_PREFERRED_DEVICE);
    size_t digits = strspn(suffix + 1, "0123456789");
    if (*suffix == ':' && digits > 0 && digits < 4 && suffix[1 + digits] == '\0') {
      return open_once(ctx, backends[i], (int)strtol(suffix + 1, NULL, 10));
    }
  }
  return oa_fail(ctx, "unknown device '%.40s'; oa.devices() lists those that are available", name);
}

void oa_devices_sync(oa_context *ctx) {
  for (oa_device *device = ctx->cpu; device; device = device->next) device->backend->sync(ctx, device);
}

void oa_devices_close(oa_context *ctx) {
  for (oa_device *device = ctx->cpu, *next; device; device = next) {
    next = device->next;
    oa_storage_free_all(device);
    device->backend->close(device);
  }
}

size_t oa_live_bytes(const oa_context *ctx) {
  size_t bytes = 0;
  for (const oa_device *device = ctx->cpu; device; device = device->next) bytes += device->pool.live;
  return bytes;
}

void oa_transfer(oa_context *ctx, const oa_matrix *out, const oa_matrix *source) {
  (ctx->observer ? ctx->observer->transfer : oa_transfer_now)(ctx, out, source);
}

void oa_transfer_now(oa_context *ctx, const oa_matrix *out, const oa_matrix *source) {
  if (!oa_check_mapping(ctx, source->storage)) return;
  oa_note_change(out->storage);
  if (oa_device_of(source) == ctx->cpu) {
    oa_device_of(out)->backend->upload(ctx, out->storage, 0, oa_data(source), oa_bytes(out));
    return;
  }
  size_t offset = (size_t)source->offset * oa_dtype_size(source->dtype);
  oa_device_of(source)->backend->download(ctx, source->storage, offset, oa_data(out), oa_bytes(out));
}

static bool all_on(oa_context *ctx, const oa_device *device, oa_matrices operands) {
  for (int i = 0; i < operands.count; i++) {
    if (operands.items[i] && !oa_check_device(ctx, operands.items[i], device)) return false;
  }
  return true;
}

void oa_run(oa_context *ctx, oa_kernel kernel, oa_matrices outputs, oa_matrices inputs, oa_params params) {
  if (oa_failed(ctx) || oa_elements(outputs.items[0]) == 0) return;
  oa_device *device = oa_device_of(outputs.items[0]);
  if (!all_on(ctx, device, outputs) || !all_on(ctx, device, inputs)) return;
  oa_launch launch = {kernel, ctx->frame.op, outputs, inputs, params, NULL};
  if (ctx->observer) {
    ctx->observer->launch(ctx, &launch);
  } else {
    oa_launch_now(ctx, device, &launch);
  }
}

static bool check_mappings(oa_context *ctx, oa_matrices operands) {
  for (int i = 0; i < operands.count; i++) {
    if (operands.items[i] && !oa_check_mapping(ctx, operands.items[i]->storage)) return false;
  }
  return true;
}

static void note_changes(oa_matrices outputs) {
  for (int i = 0; i < outputs.count; i++) {
    if (outputs.items[i]) oa_note_change(outputs.items[i]->storage);
  }
}

void oa_launch_now(oa_context *ctx, oa_device *device, const oa_launch *launch) {
  if (ctx->has_mapped && !(check_mappings(ctx, launch->outputs) && check_mappings(ctx, launch->inputs))) return;
  if (ctx->profile && !ctx->timeslice) {
    oa_profile_launch(ctx, device, launch);
  } else {
    device->backend->launch(ctx, device, launch);
  }
  if (device->pool.kept == 0) return;
  note_changes(launch->outputs);
  if (launch->epilogue) note_changes(launch->epilogue->map.outputs);
}
