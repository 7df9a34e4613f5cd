#version 460
// The forward pass of attention, in f32.
#include "common.glsl"
#include "forward.glsl"
