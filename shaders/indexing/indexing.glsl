// What gather and scatter share. `indices` and a scatter's source are [outer, count, inner], with any strides.
struct Arguments {
  address result, source, indices, order, fault;
  int dtype, source_dtype, index_dtype, outer, extent, count, inner, add, ignore, ignored;
  ivec3 index_strides, source_strides;
};
PUSH_ARGUMENTS;

ivec3 place_of_invocation() {
  return ivec3(INVOCATION / args.inner / args.count, INVOCATION / args.inner % args.count, INVOCATION % args.inner);
}

// The offset in [outer, extent, inner] of the element that the index at a place names.
int named_by(ivec3 at, int index) { return (at.x * args.extent + index) * args.inner + at.z; }

int offset_of(ivec3 strides, ivec3 at) { return at.x * strides.x + at.y * strides.y + at.z * strides.z; }
int index_at(ivec3 at) { return load_integer(args.indices, offset_of(args.index_strides, at), args.index_dtype); }

bool is_usable(int index) {
  if (args.ignore != 0 && index == args.ignored) return false;
  if (index >= 0 && index < args.extent) return true;
  report_fault(args.fault, index, args.extent);
  return false;
}
