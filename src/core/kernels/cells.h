// One step of one recurrent unit, and its gradient, in the subset of C and GLSL that both backends compile.
// The includer supplies functions.h, the type names `cell_unit` and `cell_activations`, and the constants of
// recurrent.h.
//
// A step has two layers of activations, the second of which waits for the first. They are separate functions, so that
// the CPU can take each for many units at a time.

struct cell_unit {
  real a[LSTM_GATES], b[LSTM_GATES]; // the input and hidden projections, per gate
  real h, c;
};

struct cell_activations {
  real gate[LSTM_GATES]; // a GRU's r and z, or an LSTM's i, f, g and o
  real squashed;         // an RNN's new h, a GRU's n, or the tanh of an LSTM's new c
};

// How many gates the first layer has. Each is the sigmoid of the sum of its projections, but for an LSTM's g.
#define TANH_GATE 2
FUNCTION int first_gates(int gates) { return gates == LSTM_GATES ? 4 : gates == GRU_GATES ? 2 : 0; }

FUNCTION real next_memory(cell_unit x, cell_activations s) { return s.gate[1] * x.c + s.gate[0] * s.gate[2]; }

// The second layer, from the first.
FUNCTION cell_activations squash(int gates, cell_unit x, cell_activations s) {
  if (gates == RNN_GATES) s.squashed = real_tanh(x.a[0] + x.b[0]);
  if (gates == GRU_GATES) s.squashed = real_tanh(x.a[2] + s.gate[0] * x.b[2]);
  if (gates == LSTM_GATES) s.squashed = real_tanh(next_memory(x, s));
  return s;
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
FUNCTION cell_unit gradient_of_cell(int gates, cell_unit x, cell_activations s, real dh, real dc) {
  cell_unit d = x;
  real slope = 1 - s.squashed * s.squashed;
  d.h = R(0);
  if (gates == RNN_GATES) {
    d.a[0] = d.b[0] = dh * slope;
  } else if (gates == GRU_GATES) {
    real r = s.gate[0], z = s.gate[1];
    d.a[2] = dh * (1 - z) * slope;
    d.b[2] = d.a[2] * r;
    d.a[0] = d.b[0] = d.b[2] * (1 - r) * x.b[2];
    d.a[1] = d.b[1] = dh * z * (1 - z) * (x.h - s.squashed);
    d.h = dh * z;
  } else {
    real i = s.gate[0], f = s.gate[1], g = s.gate[2], o = s.gate[3], total = dc + dh * o * slope;
    d.a[0] = d.b[0] = total * i * (1 - i) * g;
    d.a[1] = d.b[1] = total * f * (1 - f) * x.c;
    d.a[2] = d.b[2] = total * i * (1 - g * g);
    d.a[3] = d.b[3] = dh * o * (1 - o) * s.squashed;
    d.c = total * f;
  }
  return d;
}

// Both layers at once, for one unit.
FUNCTION cell_activations activations_of(int gates, cell_unit x) {
  cell_activations s;
  for (int gate = 0; gate < first_gates(gates); gate++) {
    real sum = x.a[gate] + x.b[gate];
    s.gate[gate] = gate == TANH_GATE ? real_tanh(sum) : sigmoid(sum);
  }
  return squash(gates, x, s);
}

FUNCTION cell_unit cell_step(int gates, cell_unit x) { return advanced(gates, x, activations_of(gates, x)); }

FUNCTION cell_unit cell_gradient(int gates, cell_unit x, real dh, real dc) {
  return gradient_of_cell(gates, x, activations_of(gates, x), dh, dc);
}
