// What a layer's shader starts with in place of common.glsl, to get its products on tensor cores.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#include "common.glsl"
#define TENSOR_CORES

// RoundingModeRTE for 16 bits: without it, a driver may round toward 0, which would make all sums a little too small.
spirv_execution_mode(capabilities = [4467], 4462, 16);

// Operands are rounded to f16 after a power of two has taken the largest of them into [2^14, 2^15). So nothing
// overflows, and only what is below 2^-28 of the largest loses any of its 11 bits.
const float HALF_TOP = 16384;

// The power of two at or below a magnitude, or the smallest whose scale still fits. That of inf and NaN is inf.
float power_below(float magnitude) { return intBitsToFloat(max(floatBitsToInt(magnitude) & 0x7f800000, 14 << 23)); }

// HALF_TOP / power.
float scale_for_power(float power) { return intBitsToFloat(int((268u << 23) - floatBitsToUint(power))); }

uint halves_of(vec2 values) { return packFloat2x16(f16vec2(values)); }
