// The program for a group of maps, while it is being written. Private to this folder.
#ifndef OA_CAPTURE_DRAFT_H
#define OA_CAPTURE_DRAFT_H

#include "core/capture/plan.h"

// What a register holds. Elements that are read and then written are two values.
typedef struct {
  oa_slot_view walk; // in slot -1 for a constant
  oa_value constant;
  enum { OA_INPUT, OA_OUTPUT, OA_SPARE } kind;
  int first_write, last_write, last_use; // instructions
  int writer;                            // the step of the last write
  int number;                            // of its register
} oa_draft_value;

typedef struct {
  const oa_recording *recording;
  bool follows_kernel; // whose first output is value 0
  oa_program program;  // its instructions name values, until the draft is finished
  int count, outputs, inputs;
  oa_draft_value values[1 + OA_PROGRAM_LENGTH * (1 + OA_MAP_INPUTS)];
  oa_shape shape; // of every operand
} oa_draft;

// Each of these returns false if the maps cannot be one program.

// Writes an instruction for each map of the group. `result` is that of the kernel which they follow, or NULL.
bool oa_begin_draft(oa_draft *d, const oa_recording *recording, const oa_group *group, const oa_slot_view *result);
// Numbers the registers, from the output `first` on unless that is NULL, and finds the shape.
bool oa_finish_draft(oa_draft *d, oa_draft_value *first);

// Whether anything but the group may read what one of its steps has written.
bool oa_is_needed_later(const oa_recording *recording, const oa_group *group, int writer);

#endif
