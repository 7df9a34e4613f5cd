#version 460
// The forward pass of attention, with its products on tensor cores.
#include "tensor_cores.glsl"
#include "attention/forward.glsl"
