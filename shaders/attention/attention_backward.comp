#version 460
// The backward pass of attention, in f32.
#include "common.glsl"
#include "backward.glsl"
