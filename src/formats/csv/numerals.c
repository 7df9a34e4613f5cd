#include "formats/csv/numerals.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/context.h"

// Under a larger exponent, the longest numeral is zero or infinite just the same.
enum { LARGEST_EXPONENT = 9000 };

typedef struct {
  const char *in;
  char *out;
} copier;

static bool skip(copier *copy, const char *token) {
  if (*copy->in != *token || strncmp(copy->in, token, strlen(token)) != 0) return false;
  copy->in += strlen(token);
  return true;
}

// Skips a sign, and says whether it was a minus.
static bool skip_sign(copier *copy) { return !skip(copy, "+") && (skip(copy, "-") || skip(copy, "\u2212")); }

static int copy_digits(copier *copy) {
  int count = 0;
  for (; *copy->in >= '0' && *copy->in <= '9'; count++) *copy->out++ = *copy->in++;
  return count;
}

// The groups after the first, all behind the same separator. Returns their number, or -1 if one has not three digits.
static int copy_groups(copier *copy, char decimal_mark) {
  const char *separators[] = {decimal_mark == '.' ? "," : ".", " ", "\u00A0", "\u202F", "\u2009", "'", "\u2019"};
  int count = 0;
  for (int i = 0; count == 0 && *copy->in && *copy->in != decimal_mark && i < OA_COUNT(separators); i++) {
    for (; skip(copy, separators[i]); count++) {
      if (copy_digits(copy) != 3) return -1;
    }
  }
  return count;
}

static bool is_one_of(const char *cell, const char *const *words) {
  for (; *words; words++) {
    if (*cell == **words && strcmp(cell, *words) == 0) return true;
  }
  return false;
}

bool oa_read_numeral(const char *cell, char decimal_mark, oa_csv_numeral *numeral) {
  static const char *const infinities[] = {"inf", "Inf", "INF", "Infinity", "infinity", NULL};
  if (strlen(cell) > OA_LONGEST_NUMERAL) return false;
  copier copy = {cell, numeral->digits};
  *copy.out++ = skip_sign(&copy) ? '-' : '+';
  numeral->is_infinity = is_one_of(copy.in, infinities);
  if (numeral->is_infinity) return true;
  bool starts_with_zero = *copy.in == '0';
  int digits = copy_digits(&copy);
  int groups = digits >= 1 && digits <= 3 && !starts_with_zero ? copy_groups(&copy, decimal_mark) : 0;
  if (groups < 0) return false;
  int decimals = skip(&copy, (char[]){decimal_mark, '\0'}) ? copy_digits(&copy) : 0;
  *copy.out = '\0';
  numeral->power = -decimals;
  numeral->has_exponent = groups == 0 && (skip(&copy, "e") || skip(&copy, "E"));
  if (numeral->has_exponent) {
    int sign = skip_sign(&copy) ? -1 : 1;
    size_t length = strspn(copy.in, "0123456789");
    if (length == 0) return false;
    numeral->power += sign * (int)oa_min(strtoll(copy.in, NULL, 10), LARGEST_EXPONENT);
    copy.in += length;
  }
  return digits + decimals > 0 && *copy.in == '\0';
}

// `strtod` takes its decimal mark from the locale, so it is given a number that has none.
double oa_numeral_value(oa_csv_numeral *numeral) {
  if (numeral->is_infinity) return *numeral->digits == '-' ? -INFINITY : INFINITY;
  char *end = strchr(numeral->digits, '\0');
  *end++ = 'e';
  *end++ = numeral->power < 0 ? '-' : '+';
  for (int unit = 1000; unit > 0; unit /= 10) *end++ = (char)('0' + abs(numeral->power) / unit % 10);
  *end = '\0';
  return strtod(numeral->digits, NULL);
}

bool oa_is_numeral(const char *cell) {
  oa_csv_numeral numeral;
  return oa_read_numeral(cell, '.', &numeral) || oa_read_numeral(cell, ',', &numeral);
}

bool oa_is_missing(const char *cell) {
  static const char *const words[] = {"",     "NA",  "N/A",  "n/a",  "#N/A", "<NA>", "NaN", "nan",
                                      "-nan", "NAN", "null", "NULL", "None", "?",    "-",   NULL};
  return is_one_of(cell, words);
}
