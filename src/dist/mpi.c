// The transport on MPI. A process is one rank, so this state belongs to the process.
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>

#include "dist/transport.h"

// MPI counts in an int.
enum { MOST_PER_CALL = 1 << 27 };

static MPI_Comm ranks;
static int rank_count;
static oa_intent *intents; // set once the job is joined

static const char *reason_for(int code) {
  static char text[MPI_MAX_ERROR_STRING];
  int length;
  if (code == MPI_SUCCESS) return NULL;
  return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "an unknown MPI error";
}

static const char *announce(const oa_intent *own, const oa_intent **all) {
  *all = intents;
  return reason_for(MPI_Allgather(own, sizeof *own, MPI_BYTE, intents, sizeof *own, MPI_BYTE, ranks));
}

static bool any_is_running(const oa_intent *all) {
  for (int rank = 0; rank < rank_count; rank++) {
    if (all[rank].text[0]) return true;
  }
  return false;
}

// MPI_Finalize waits for the others, who may be waiting for this rank. So a rank that failed just exits, and mpirun
// ends the job; one that succeeded answers whoever still calls on it that it has ended.
static void leave(int status, void *unused) {
  (void)unused;
  if (status != EXIT_SUCCESS) return;
  const oa_intent ended = {""}, *all;
  while (!announce(&ended, &all) && any_is_running(all)) continue;
  MPI_Finalize();
}

// A host that has started MPI also ends it.
static const char *start(void) {
  int started, threading, code = MPI_Initialized(&started);
  if (!code && !started) code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
  if (!code) code = MPI_Comm_dup(MPI_COMM_WORLD, &ranks);
  if (!code) code = MPI_Comm_set_errhandler(ranks, MPI_ERRORS_RETURN);
  if (!code) code = MPI_Comm_size(ranks, &rank_count);
  if (code) return reason_for(code);
  intents = calloc((size_t)rank_count, sizeof *intents);
  return !intents || (!started && on_exit(leave, NULL)) ? "not enough memory" : NULL;
}

static const char *join(int *rank, int *size) {
  const char *problem = intents ? NULL : start();
  *size = rank_count;
  return problem ? problem : reason_for(MPI_Comm_rank(ranks, rank));
}

static int next_count(size_t left) { return left < MOST_PER_CALL ? (int)left : MOST_PER_CALL; }

static const char *broadcast(void *bytes, size_t size, int root) {
  int code = MPI_SUCCESS;
  for (size_t done = 0; !code && done < size; done += MOST_PER_CALL) {
    code = MPI_Bcast((char *)bytes + done, next_count(size - done), MPI_BYTE, root, ranks);
  }
  return reason_for(code);
}

static const char *reduce(void *elements, size_t count, oa_transport_type type, oa_transport_reduction reduction) {
  MPI_Datatype datatype = type == OA_TRANSPORT_F32 ? MPI_FLOAT : type == OA_TRANSPORT_F64 ? MPI_DOUBLE : MPI_INT64_T;
  MPI_Op op = reduction == OA_TRANSPORT_SUM ? MPI_SUM : reduction == OA_TRANSPORT_MAX ? MPI_MAX : MPI_MIN;
  int item_size, code = MPI_Type_size(datatype, &item_size);
  for (size_t done = 0; !code && done < count; done += MOST_PER_CALL) {
    void *first = (char *)elements + done * (size_t)item_size;
    code = MPI_Allreduce(MPI_IN_PLACE, first, next_count(count - done), datatype, op, ranks);
  }
  return reason_for(code);
}

__attribute__((visibility("default"))) const oa_transport oa_transport_1 = {join, announce, broadcast, reduce};
