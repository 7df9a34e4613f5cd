#include "core/op.h"

#define FAMILY(name) extern const oa_op oa_##name##_ops[];
#include "core/ops/families.def"

const oa_op *const oa_op_families[] = {
#define FAMILY(name) oa_##name##_ops,
#include "core/ops/families.def"
    NULL,
};

const oa_op *oa_find_op(const char *name) {
  for (const oa_op *const *family = oa_op_families; *family; family++) {
    for (const oa_op *op = *family; op->name; op++) {
      if (strcmp(op->name, name) == 0) return op;
    }
  }
  return NULL;
}
