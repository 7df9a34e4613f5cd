// Convolutions of many small groups, such as depthwise ones, have too few outputs in a group to fill a vector. Here a
// vector holds one channel of LANES neighbouring groups instead, whatever the image's size, stride or dilation.
#ifndef OA_CPU_DEPTHWISE_H
#define OA_CPU_DEPTHWISE_H

#include "core/cpu/real.h"

// Both are false if the launch does not suit the method.
bool VARIANT(oa_cpu_convolve_across_groups)(oa_cpu *cpu, const oa_launch *launch);
bool VARIANT(oa_cpu_weight_gradient_across_groups)(oa_cpu *cpu, const oa_launch *launch);

#endif
