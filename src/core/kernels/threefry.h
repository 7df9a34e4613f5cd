// Threefry-2x32 with 20 rounds; docs/reference/ops/random.md defines it.
#ifndef OA_KERNELS_THREEFRY_H
#define OA_KERNELS_THREEFRY_H

// threefry: i32 out [count, 2] <- key, counter, both of that dtype and shape.
// These constants are in the subset of C and GLSL that both backends compile.
#define OA_THREEFRY_ROUNDS 20
#define OA_THREEFRY_PARITY 0x1BD11BDAU
#define OA_THREEFRY_ROTATIONS 13, 15, 26, 6, 17, 29, 16, 24

#endif
