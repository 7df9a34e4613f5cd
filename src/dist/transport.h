// What oa.dist needs of the separately built library that links MPI. That library knows neither Lua nor the core.
#ifndef OA_TRANSPORT_H
#define OA_TRANSPORT_H

#include <stddef.h>

#define OA_TRANSPORT_LIBRARY "liboa-lua-mpi.so"
// The exported table, whose number changes with this file.
#define OA_TRANSPORT_SYMBOL "oa_transport_1"

typedef enum { OA_TRANSPORT_F32, OA_TRANSPORT_F64, OA_TRANSPORT_I64 } oa_transport_type;
typedef enum { OA_TRANSPORT_SUM, OA_TRANSPORT_MAX, OA_TRANSPORT_MIN } oa_transport_reduction;

// What a rank is about to do, in words. It is empty for a rank whose program has ended.
typedef struct {
  char text[128];
} oa_intent;

// Each returns NULL, or the reason for a failure. All ranks call the last three together.
typedef struct {
  const char *(*join)(int *rank, int *size);
  // Gives every rank's intent, in memory that the transport owns.
  const char *(*announce)(const oa_intent *own, const oa_intent **all);
  const char *(*broadcast)(void *bytes, size_t size, int root);
  const char *(*reduce)(void *elements, size_t count, oa_transport_type type, oa_transport_reduction reduction);
} oa_transport;

#endif
