// Stable sorting of rows: a merge sort, which skips most of a long row when only its first few elements are wanted.
#include "core/cpu/functions.h"
#include "core/cpu/general/tiles.h"

enum { SHORT_RUN = 8 };

typedef struct {
  real_bits key; // ascending keys give the wanted order
  int32_t position;
} entry;

FUNCTION real_bits key_of(real x, bool descending) {
  real_bits key;
#if defined(OA_COMPUTE_I64)
  key = x;
#else
  const real_bits highest = sizeof(real) == 4 ? INT32_MAX : (real_bits)INT64_MAX;
  real magnitude = real_abs(x);
  memcpy(&key, &magnitude, sizeof key);
  key = is_nan(x) ? highest : x < 0 ? -key : key;
#endif
  return descending ? ~key : key;
}

static void insertion_sort(entry *entries, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    entry moving = entries[i];
    int64_t place = i;
    for (; place > 0 && moving.key < entries[place - 1].key; place--) entries[place] = entries[place - 1];
    entries[place] = moving;
  }
}

// `spare` has room for half of the entries.
static void merge_sort(entry *entries, int64_t count, entry *spare) {
  if (count <= SHORT_RUN) {
    insertion_sort(entries, count);
    return;
  }
  int64_t half = count / 2, left = 0, right = half;
  merge_sort(entries, half, spare);
  merge_sort(entries + half, count - half, spare);
  memcpy(spare, entries, (size_t)half * sizeof(entry));
  while (left < half && right < count) {
    bool from_right = entries[right].key < spare[left].key;
    entries[left + right - half] = *(from_right ? &entries[right] : &spare[left]);
    right += from_right;
    left += !from_right;
  }
  memcpy(entries + left + right - half, spare + left, (size_t)(half - left) * sizeof(entry));
}

// Candidates collect until there are twice as many as wanted; the worse half then goes, and raises the bar.
static int64_t capacity_for(int64_t length, int64_t wanted) { return oa_min(length, 2 * wanted + SHORT_RUN); }

static void sort_rows(const void *context, int64_t first, int64_t end, void *scratch) {
  const oa_launch *launch = context;
  const oa_matrix *x = launch->inputs.items[0];
  bool descending = ((const oa_sort_params *)launch->params.data)->descending;
  int64_t length = oa_size(x, 1), wanted = oa_size(launch->outputs.items[0], 1),
          capacity = capacity_for(length, wanted);
  real *tile = scratch;
  entry *entries = (entry *)(tile + TILE), *spare = entries + capacity;
  for (int64_t row = first; row < end; row++) {
    int64_t count = 0;
    bool barred = false;
    for (int64_t start = 0; start < length; start += TILE) {
      int64_t size = oa_min(TILE, length - start);
      const real *values = borrow(tile, x, row * length + start, 1, size);
      for (int64_t i = 0; i < size; i++) {
        real_bits key = key_of(values[i], descending);
        if (barred && key >= entries[wanted - 1].key) continue;
        if (count == capacity) {
          merge_sort(entries, count, spare);
          count = wanted;
          barred = true;
        }
        entries[count++] = (entry){key, (int32_t)(start + i)};
      }
    }
    merge_sort(entries, count, spare);
    int32_t *order = (int32_t *)oa_cpu_output(launch, 0) + row * wanted;
    for (int64_t i = 0; i < wanted; i++) order[i] = entries[i].position;
  }
}

void VARIANT(oa_cpu_sort)(oa_cpu *cpu, const oa_launch *launch) {
  const oa_matrix *x = launch->inputs.items[0];
  int64_t capacity = capacity_for(oa_size(x, 1), oa_size(launch->outputs.items[0], 1));
  size_t scratch = sizeof(real[TILE]) + (size_t)(capacity + capacity / 2) * sizeof(entry);
  oa_cpu_for(cpu, oa_size(x, 0), oa_cpu_grain(32 * oa_size(x, 1)), scratch, sort_rows, launch);
}
