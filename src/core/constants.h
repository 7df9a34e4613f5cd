// The mathematical constants that ISO C leaves out, as the nearest doubles.
#ifndef OA_CONSTANTS_H
#define OA_CONSTANTS_H

#define OA_PI 3.14159265358979323846
#define OA_LN2 0.69314718055994530942
#define OA_LOG2E 1.4426950408889634074
#define OA_SQRT_HALF 0.70710678118654752440

#endif
