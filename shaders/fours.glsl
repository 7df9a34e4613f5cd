// Lets a loop that is written for single elements load and store four at a time. It runs over the first elements of
// runs of RUN_LENGTH, and inside that over EACH_OF_RUN. The compiler merges the equal loads of a run.
CONSTANT(OA_GPU_BY_FOURS) bool BY_FOURS = false; // every run is aligned to 16 bytes
const int RUN_LENGTH = BY_FOURS ? 4 : 1;
#define EACH_OF_RUN [[unroll]] for (int in_run = 0; in_run < RUN_LENGTH; in_run++)

// Element `in_run` of the run that starts at `i`.
#define read_run(base, i) (RUN_LENGTH == 4 ? read_vec4(base, i)[in_run] : read_f32(base, i))

vec4 pending_run;
void store_in_run(address base, int i, int in_run, float value) {
  pending_run[in_run] = value;
  if (RUN_LENGTH == 1) f32_at(base, i) = value;
  if (in_run == 3) vec4_at(base, i) = pending_run;
}
#define store_run(base, i, value) store_in_run(base, i, in_run, value)
