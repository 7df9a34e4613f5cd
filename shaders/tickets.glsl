// Lets several workgroups make one result in one dispatch, without float atomics. Each stores its piece and draws a
// ticket, and the one that draws the last ticket combines all the pieces. Which workgroup that is depends on timing,
// but the order in which it takes the pieces does not. Nobody waits for another workgroup.

// Four floats that other workgroups of this dispatch write or read. `i` counts vec4s.
layout(buffer_reference, scalar, buffer_reference_align = 16) coherent buffer PieceCell { uvec4 value; };
#define piece_words(base, i) PieceCell(element(base, i, 16)).value
#define load_piece(base, i) uintBitsToFloat(piece_words(base, i))
#define store_piece(base, i, values) piece_words(base, i) = floatBitsToUint(values)

shared bool drew_last;

// Whether this is the last of `count` workgroups to come here. It then sees the pieces that the others have stored.
// `ticket` is an int of oa_gpu_tickets. The whole workgroup must call this together.
bool comes_last(address ticket, int count) {
  memoryBarrierBuffer();
  barrier();
  if (THREAD == 0) {
    memoryBarrierBuffer();
    drew_last = atomicAdd(i32_at(ticket, 0), 1) == count - 1;
    if (drew_last) atomicExchange(i32_at(ticket, 0), 0);
    memoryBarrierBuffer();
  }
  barrier();
  return drew_last;
}

// Many pieces are combined in a tree, a `family` at a time, and a family's result takes the place of its first piece.
// At one level the pieces lie `span` apart; the spans are 1, family, family^2, and so on while below `pieces`.
struct Family {
  int first, end;
};

Family family_of(int piece, int pieces, int span, int family) {
  int first = piece - piece % (span * family);
  return Family(first, min(first + span * family, pieces));
}

// `tickets` has one for each piece. A family uses that of its second piece, which is second in no other.
bool completes(Family family, address tickets, int span) {
  int members = divide_up(family.end - family.first, span);
  return comes_last(element(tickets, family.first + (members > 1 ? span : 0), 4), members);
}
