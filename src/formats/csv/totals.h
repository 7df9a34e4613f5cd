// Spreadsheets often have a row of totals, which would outweigh every row of data. Both checks fail on finding one.
#ifndef OA_CSV_TOTALS_H
#define OA_CSV_TOTALS_H

#include "formats/csv/columns.h"

// By a name such as "Total", in any column.
void oa_refuse_named_totals(const oa_csv_table *t);
// By the numbers that were read: `values` is [rows, chosen columns].
void oa_refuse_sums(const oa_csv_table *t, oa_matrix *values);

#endif
