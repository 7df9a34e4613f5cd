// What every shader starts with; src/gpu/dispatch.h is the other side. Operands arrive as device addresses.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "gpu/shared.h"

// SignedZeroInfNanPreserve for 32 bits: without it, a driver may assume that there are no infinities or NaNs.
spirv_execution_mode(capabilities = [4466], 4461, 32);

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int SUBGROUP = 1; // 1 where subgroups must not be used
#define CONSTANT(index) layout(constant_id = 2 + index) const

#define address uint64_t

// Follows a shader's `struct Arguments`, and makes it `args`.
#define PUSH_ARGUMENTS \
  layout(push_constant, scalar) uniform Push { address table_at; int first_group, unused; Arguments args; }

// Says which struct of gpu/shared.h the dispatch's table holds. Most tables have one entry, which is `table`.
#define TABLE_OF(type) layout(buffer_reference, scalar, buffer_reference_align = 16) buffer Table { type entries[]; }
#define table_entry(i) Table(table_at).entries[i]
#define table table_entry(0)

// Shuffles need neighbouring numbers to share a subgroup, which Vulkan does not promise of gl_LocalInvocationID.
// The remainder changes nothing, but tells the driver the range.
#define THREADS int(gl_WorkGroupSize.x)
#define THREAD_BY_SUBGROUP ((gl_SubgroupID * uint(SUBGROUP) + gl_SubgroupInvocationID) % gl_WorkGroupSize.x)
#define THREAD int(SUBGROUP > 1 ? THREAD_BY_SUBGROUP : gl_LocalInvocationID.x)

// A dispatch may be cut into pieces, so these replace gl_WorkGroupID and gl_GlobalInvocationID.
#define GROUP (first_group + int(gl_WorkGroupID.x))
#define INVOCATION (GROUP * THREADS + THREAD)

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
const float TWO_TO_MINUS_24 = 1.0 / 16777216; // a product is exact, where a quotient need not be

layout(buffer_reference, scalar, buffer_reference_align = 4) buffer F32Cell { float value; };
layout(buffer_reference, scalar, buffer_reference_align = 16) buffer Vec4Cell { vec4 value; };
layout(buffer_reference, scalar, buffer_reference_align = 4) buffer I32Cell { int value; };
layout(buffer_reference, scalar, buffer_reference_align = 16) buffer WordsCell { uvec4 value; };
layout(buffer_reference, scalar, buffer_reference_align = 8) buffer U64Cell { uint64_t value; };
layout(buffer_reference, scalar, buffer_reference_align = 2) buffer U16Cell { uint16_t value; };
layout(buffer_reference, scalar, buffer_reference_align = 1) buffer U8Cell { uint8_t value; };

// Element `i`, which may be negative, as an lvalue. `vec4_at` counts floats too, and must be aligned to 16 bytes.
#define element(base, i, size) ((base) + address(int64_t(i) * (size)))
#define f32_at(base, i) F32Cell(element(base, i, 4)).value
#define vec4_at(base, i) Vec4Cell(element(base, i, 4)).value
#define i32_at(base, i) I32Cell(element(base, i, 4)).value
#define u16_at(base, i) U16Cell(element(base, i, 2)).value
#define u8_at(base, i) U8Cell(element(base, i, 1)).value

// Ints `i` and `i + 1`; and the same as one number, the first being the low half.
uvec2 pair_at(address base, int i) { return uvec2(i32_at(base, i), i32_at(base, i + 1)); }
uint64_t u64_at(address base, int i) { return packUint2x32(pair_at(base, i)); }

int divide_up(int a, int b) { return (a + b - 1) / b; }

layout(buffer_reference, scalar, buffer_reference_align = 8) buffer FaultCell { oa_gpu_fault_record record; };

// Makes the next wait fail; `site` comes from oa_gpu_fault.
void report_fault(address site, int value, int limit) {
  FaultCell(site).record.numbers = packUint2x32(uvec2(value, limit));
  FaultCell(site).record.raised = 1;
  i32_at(FaultCell(site).record.flag, 0) = 1;
}
