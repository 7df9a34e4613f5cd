// For sums that may overflow although their result fits. A workgroup cannot take a second pass for one team alone, so
// the same pass also sums the elements times SHRINK. That power of two keeps their digits, and makes even the largest
// float's square small enough to be added up.
const float SHRINK = 1.0 / 68719476736.0 / 68719476736.0; // 2^-72

// A driver may otherwise take the factor out of a sum.
float shrunk(float x) {
  precise float product = x * SHRINK;
  return product;
}

bool overflowed(float sum) { return isinf(sum) || isnan(sum); }
