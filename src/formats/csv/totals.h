// Spreadsheets often have rows of totals, which would outweigh every row of data. Both checks fail on finding one.
#ifndef OA_CSV_TOTALS_H
#define OA_CSV_TOTALS_H

#include "formats/csv/columns.h"

// By a word such as "Total" alone, in the first row or one of the last. It needs no numbers, and so can come first.
void oa_refuse_plain_totals(const oa_csv_table *t);
// By arithmetic, anywhere. `values` is [rows, chosen columns], with `missing` for each missing value.
void oa_refuse_sums(const oa_csv_table *t, const oa_matrix *values, double missing);

#endif
