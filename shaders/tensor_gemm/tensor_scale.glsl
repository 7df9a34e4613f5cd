// The power of two that takes an operand's largest finite magnitude, if it was measured, into [2^14, 2^15).
float scale_for(address largest) {
  return largest == 0 ? 1 : intBitsToFloat(clamp(268 - (i32_at(largest, 0) >> 23), 2, 252) << 23);
}
