// One step of one recurrent unit, and its gradient, in the subset of C and GLSL that both backends compile.
// The includer supplies FUNCTION, the constants of recurrent.h, the type names `cell_unit` and `cell_activations`, and
// `cell_value` with its CELL_ZERO: a number, or a vector of neighbouring units.
//
// A step has two layers of activations, the second of which waits for the first. The includer computes them, so that
// the CPU can take each for many units at a time.

struct cell_unit {
  cell_value a[LSTM_GATES], b[LSTM_GATES]; // the input and hidden projections, per gate
  cell_value h, c;
};

struct cell_activations {
  cell_value gate[LSTM_GATES]; // a GRU's r and z, or an LSTM's i, f, g and o
  cell_value squashed;         // an RNN's new h, a GRU's n, or the tanh of an LSTM's new c
};

// How many gates the first layer has. Each is the sigmoid of the sum of its projections, but for an LSTM's g.
#define TANH_GATE 2
FUNCTION int first_gates(int gates) { return gates == LSTM_GATES ? 4 : gates == GRU_GATES ? 2 : 0; }

FUNCTION cell_value next_memory(cell_unit x, cell_activations s) { return s.gate[1] * x.c + s.gate[0] * s.gate[2]; }

// The second layer is the tanh of this, which needs only the gates of `s`.
FUNCTION cell_value unsquashed(int gates, cell_unit x, cell_activations s) {
  if (gates == RNN_GATES) return x.a[0] + x.b[0];
  return gates == GRU_GATES ? x.a[2] + s.gate[0] * x.b[2] : next_memory(x, s);
}

// The unit with its state advanced.
FUNCTION cell_unit advanced(int gates, cell_unit x, cell_activations s) {
  if (gates == RNN_GATES) {
    x.h = s.squashed;
  } else if (gates == GRU_GATES) {
    x.h = (1 - s.gate[1]) * s.squashed + s.gate[1] * x.h;
  } else {
    x.c = next_memory(x, s);
    x.h = s.gate[3] * s.squashed;
  }
  return x;
}

// The gradient of each field of `x`, from those of the advanced state. That of `h` leaves out the path through `b`.
FUNCTION cell_unit gradient_of_cell(int gates, cell_unit x, cell_activations s, cell_value dh, cell_value dc) {
  cell_unit d = x;
  cell_value slope = 1 - s.squashed * s.squashed;
  d.h = CELL_ZERO;
  if (gates == RNN_GATES) {
    d.a[0] = d.b[0] = dh * slope;
  } else if (gates == GRU_GATES) {
    cell_value r = s.gate[0], z = s.gate[1];
    d.a[2] = dh * (1 - z) * slope;
    d.b[2] = d.a[2] * r;
    d.a[0] = d.b[0] = d.b[2] * (1 - r) * x.b[2];
    d.a[1] = d.b[1] = dh * z * (1 - z) * (x.h - s.squashed);
    d.h = dh * z;
  } else {
    cell_value i = s.gate[0], f = s.gate[1], g = s.gate[2], o = s.gate[3], total = dc + dh * o * slope;
    d.a[0] = d.b[0] = total * i * (1 - i) * g;
    d.a[1] = d.b[1] = total * f * (1 - f) * x.c;
    d.a[2] = d.b[2] = total * i * (1 - g * g);
    d.a[3] = d.b[3] = dh * o * (1 - o) * s.squashed;
    d.c = total * f;
  }
  return d;
}
