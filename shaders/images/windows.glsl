// Sliding windows over an image, as in core/kernels/images.h. Each pair is (down, across).
struct Windows {
  ivec2 image, count, taps, stride, dilation, before;
};

// Splits an offset in [planes, size] into (down, across, plane).
ivec3 locate(int offset, ivec2 size) {
  return ivec3(offset / size.y % size.x, offset % size.y, offset / size.y / size.x);
}

int offset_of(int plane, ivec2 at, ivec2 size) { return (plane * size.x + at.x) * size.y + at.y; }
