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
layout(constant_id = 2) const bool IN_PLACE = true;  // whether an operand that is read overlaps one that is written
layout(constant_id = 3) const bool HAS_BYTES = true; // whether the device can load and store single bytes
layout(constant_id = 4) const bool SHARED = false;   // see SHARABLE_ARGUMENTS
#define CONSTANT(index) layout(constant_id = 5 + index) const

#define address uint64_t

// Follows a shader's `struct Arguments`, and makes it `args`.
#define PUSH_ARGUMENTS \
  layout(push_constant, scalar) uniform Push { address table_at; int first_group, unused; Arguments args; }

// The same for a shader whose launches are small and often independent, such as the products for q, k and v. Up to
// three then share a dispatch. The pushed table lists what each would have pushed, and the two ints say at which
// workgroups the second and the third begin. Arrays among the arguments must have constant subscripts.
#define SHARABLE_ARGUMENTS \
  struct Command { address table_at; int first_group, unused; Arguments args; }; \
  layout(push_constant, scalar) uniform Push { Command pushed; }; \
  layout(buffer_reference, scalar, buffer_reference_align = 16) restrict readonly buffer Listed { Command command; }; \
  Command find_command() { \
    if (!SHARED) return pushed; \
    int group = int(gl_WorkGroupID.x), sharer = int(group >= pushed.first_group) + int(group >= pushed.unused); \
    return Listed(pushed.table_at + 128 * sharer).command; \
  } \
  Command command = find_command(); \
  address table_at = command.table_at; \
  int first_group = command.first_group; \
  Arguments args = command.args

// Says which struct of gpu/shared.h the dispatch's table holds. Most tables have one entry, which is `table`.
#define TABLE_OF(type) \
  layout(buffer_reference, scalar, buffer_reference_align = 16) restrict readonly buffer Table { type entries[]; }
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

// Loads from an operand that the launcher declared with oa_gpu_reads. They tell the driver that the memory does not
// change, so it may use its constant caches and scalar loads, and move them past stores. Where the runtime finds that
// such an operand overlaps one that is written, they are plain loads. Load an operand of oa_gpu_writes with `f32_at`.
// A driver may make such a load in a loop that no invocation enters, so its address must be valid even then.
#define READER(name, type, stored, alignment) \
  layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer Plain_##name { stored value; }; \
  layout(buffer_reference, scalar, buffer_reference_align = alignment) restrict readonly buffer Fixed_##name { \
    stored value; \
  }; \
  type name(address at) { return IN_PLACE ? type(Plain_##name(at).value) : type(Fixed_##name(at).value); }

// These take the address of 2, 4, 8 or 16 bytes, which must be aligned to as many.
READER(read_half_word, uint, uint16_t, 2)
READER(read_word, uint, uint, 4)
READER(read_word2, uvec2, uvec2, 8)
READER(read_word4, uvec4, uvec4, 16)

#define read_f32(base, i) uintBitsToFloat(read_word(element(base, i, 4)))
#define read_vec4(base, i) uintBitsToFloat(read_word4(element(base, i, 4)))
#define read_i32(base, i) int(read_word(element(base, i, 4)))
#define read_u16(base, i) read_half_word(element(base, i, 2))

// Bytes go through these two alone, as src/gpu/bytes.c cuts out any other use of one.
// A device without bytes works on the word around one. Neighbours may store into that word at the same time.
uint load_u8(address base, int i) {
  address at = element(base, i, 1);
  if (HAS_BYTES) return uint(U8Cell(at).value);
  return uint(atomicOr(I32Cell(at & ~3ul).value, 0)) >> 8 * (uint(at) & 3u) & 255u;
}

void store_u8(address base, int i, uint value) {
  address at = element(base, i, 1);
  if (HAS_BYTES) {
    U8Cell(at).value = uint8_t(value);
  } else {
    atomicXor(I32Cell(at & ~3ul).value, int(((load_u8(base, i) ^ value) & 255u) << 8 * (uint(at) & 3u)));
  }
}

// Ints `i` and `i + 1`; and the same as one number, the first being the low half.
uvec2 pair_at(address base, int i) { return uvec2(i32_at(base, i), i32_at(base, i + 1)); }
uint64_t u64_at(address base, int i) { return packUint2x32(pair_at(base, i)); }

int divide_up(int a, int b) { return (a + b - 1) / b; }

layout(buffer_reference, scalar, buffer_reference_align = 8) buffer FaultCell { oa_gpu_fault_record record; };

// Makes the next wait fail; `site` comes from oa_gpu_fault. Only the invocation that raises the flag writes a record.
void report_fault(address site, int value, int limit) {
  if (atomicExchange(i32_at(FaultCell(site).record.flag, 0), 1) != 0) return;
  FaultCell(site).record.numbers = packUint2x32(uvec2(value, limit));
  FaultCell(site).record.raised = 1;
}
