// CSV text as a matrix. docs/guide/csv.md gives the options and the rules.
#ifndef OA_CSV_H
#define OA_CSV_H

#include "core/value.h"
#include "formats/source.h"

typedef struct {
  oa_value matrix;  // [rows, columns], on the CPU
  oa_value names;   // an array, of its columns
  oa_value classes; // for each column of labels, by name, the array of them in the order of their ids
} oa_csv;

// `options` is a table or nil.
oa_csv oa_read_csv(oa_context *ctx, const oa_source *source, oa_value options);

#endif
