// Numbers as people and spreadsheets write them. The process's locale plays no part.
#ifndef OA_CSV_NUMERALS_H
#define OA_CSV_NUMERALS_H

#include <stdbool.h>

enum { OA_LONGEST_NUMERAL = 400 };

// A whole number times a power of ten: "-1.25" is "-125" and -2.
typedef struct {
  char digits[OA_LONGEST_NUMERAL + sizeof "+e-9999"]; // after a sign, and with room for the power
  int power;
  bool has_exponent, is_infinity; // as the cell spells it
} oa_csv_numeral;

// Whether the cell is a number with this decimal mark, '.' or ','. Its whole part may be cut into groups of exactly
// three digits by the other mark, a space or an apostrophe.
bool oa_read_numeral(const char *cell, char decimal_mark, oa_csv_numeral *numeral);
// The nearest double. It uses up the numeral.
double oa_numeral_value(oa_csv_numeral *numeral);
// With either mark.
bool oa_is_numeral(const char *cell);
// Whether the cell is empty, or one of the usual words for a missing number.
bool oa_is_missing(const char *cell);

#endif
