#version 460
// The backward pass of attention, with its products on tensor cores.
#include "tensor_cores.glsl"
#include "attention/backward.glsl"
