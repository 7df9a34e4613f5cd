// Elements of a dtype that is known only at run time.

// Done by hand, as packHalf2x16 may round either way and flush subnormals.
float from_f16(uint bits) {
  uint magnitude = bits & 0x7fffu;
  uint normal = (magnitude << 13) + (magnitude >= 0x7c00u ? 224u << 23 : 112u << 23);
  uint subnormal = floatBitsToUint(float(magnitude) * TWO_TO_MINUS_24);
  return uintBitsToFloat((magnitude < 0x400u ? subnormal : normal) | (bits & 0x8000u) << 16);
}

uint to_f16(float value) {
  uint bits = floatBitsToUint(value), magnitude = bits & 0x7fffffffu;
  uint normal = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
  uint finite = magnitude < 113u << 23 ? uint(roundEven(abs(value) * 16777216)) : normal;
  uint beyond = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  return (magnitude >= 143u << 23 ? beyond : finite) | (bits >> 16 & 0x8000u);
}

uint to_bf16(float value) {
  uint bits = floatBitsToUint(value);
  return (isnan(value) ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

int load_integer(address base, int i, int dtype) {
  return dtype == OA_I32 ? i32_at(base, i) : min(int(load_u8(base, i)), dtype == OA_BOOL ? 1 : 255);
}

float load_float(address base, int i, int dtype) {
  if (dtype == OA_F32) return f32_at(base, i);
  if (dtype >= OA_I32) return float(load_integer(base, i, dtype));
  uint bits = uint(u16_at(base, i));
  return dtype == OA_F16 ? from_f16(bits) : uintBitsToFloat(bits << 16);
}

// The same for an operand of oa_gpu_reads, as `read_f32` is.
float read_float(address base, int i, int dtype) {
  if (dtype == OA_F32) return read_f32(base, i);
  if (dtype >= OA_I32) return float(load_integer(base, i, dtype));
  uint bits = read_u16(base, i);
  return dtype == OA_F16 ? from_f16(bits) : uintBitsToFloat(bits << 16);
}

// These convert as `cast` does, except that an integer wraps into u8.
void store_float(address base, int i, int dtype, float value) {
  if (dtype == OA_F32) {
    f32_at(base, i) = value;
  } else if (dtype == OA_I32) {
    i32_at(base, i) = isnan(value) ? 0 : value >= 2147483648.0 ? 0x7fffffff : int(max(value, -2147483648.0));
  } else if (dtype == OA_U8) {
    store_u8(base, i, value > 0 ? uint(min(value, 255)) : 0u);
  } else if (dtype == OA_BOOL) {
    store_u8(base, i, uint((floatBitsToUint(value) << 1) != 0u));
  } else {
    u16_at(base, i) = uint16_t(dtype == OA_F16 ? to_f16(value) : to_bf16(value));
  }
}

void store_integer(address base, int i, int dtype, int value) {
  if (dtype == OA_I32) {
    i32_at(base, i) = value;
  } else if (dtype >= OA_U8) {
    store_u8(base, i, dtype == OA_U8 ? uint(value) : uint(value != 0));
  } else {
    store_float(base, i, dtype, float(value));
  }
}

// For kernels that serve both kinds of dtype: a word holds the bits of a float, or an int.
int load_word(address base, int i, int dtype, bool integer) {
  return integer ? load_integer(base, i, dtype) : floatBitsToInt(load_float(base, i, dtype));
}

void store_word(address base, int i, int dtype, bool integer, int word) {
  if (integer) {
    store_integer(base, i, dtype, word);
  } else {
    store_float(base, i, dtype, intBitsToFloat(word));
  }
}

int word_of(int small, bool integer) { return integer ? small : floatBitsToInt(float(small)); }

int add_words(int a, int b, bool integer) {
  return integer ? a + b : floatBitsToInt(intBitsToFloat(a) + intBitsToFloat(b));
}

int multiply_words(int a, int b, bool integer) {
  return integer ? a * b : floatBitsToInt(intBitsToFloat(a) * intBitsToFloat(b));
}

// An int that orders as the word does, with the zeros equal and every NaN at the top.
int order_of(int word, bool integer) {
  int magnitude = word & 0x7fffffff;
  return integer ? word : magnitude > 0x7f800000 ? 0x7fffffff : word < 0 ? -magnitude : magnitude;
}
