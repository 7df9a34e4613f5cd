// One step of one recurrent unit, and its gradient, in the subset of C and GLSL that both backends compile.
// The includer supplies functions.h, the type name `cell_unit` and the constants of recurrent.h.

struct cell_unit {
  real a[LSTM_GATES], b[LSTM_GATES]; // the input and hidden projections, per gate
  real h, c;
};

// The unit with its state advanced.
FUNCTION cell_unit cell_step(int gates, cell_unit x) {
  if (gates == RNN_GATES) {
    x.h = real_tanh(x.a[0] + x.b[0]);
  } else if (gates == GRU_GATES) {
    real r = sigmoid(x.a[0] + x.b[0]), z = sigmoid(x.a[1] + x.b[1]);
    x.h = (1 - z) * real_tanh(x.a[2] + r * x.b[2]) + z * x.h;
  } else {
    x.c = sigmoid(x.a[1] + x.b[1]) * x.c + sigmoid(x.a[0] + x.b[0]) * real_tanh(x.a[2] + x.b[2]);
    x.h = sigmoid(x.a[3] + x.b[3]) * real_tanh(x.c);
  }
  return x;
}

// The gradient of each field of `x`, from those of the advanced state. That of `h` leaves out the path through `b`.
FUNCTION cell_unit cell_gradient(int gates, cell_unit x, real dh, real dc) {
  cell_unit d = x;
  d.h = R(0);
  if (gates == RNN_GATES) {
    real h = real_tanh(x.a[0] + x.b[0]);
    d.a[0] = d.b[0] = dh * (1 - h * h);
  } else if (gates == GRU_GATES) {
    real r = sigmoid(x.a[0] + x.b[0]), z = sigmoid(x.a[1] + x.b[1]), n = real_tanh(x.a[2] + r * x.b[2]);
    d.a[2] = dh * (1 - z) * (1 - n * n);
    d.b[2] = d.a[2] * r;
    d.a[0] = d.b[0] = d.b[2] * (1 - r) * x.b[2];
    d.a[1] = d.b[1] = dh * z * (1 - z) * (x.h - n);
    d.h = dh * z;
  } else {
    real i = sigmoid(x.a[0] + x.b[0]), f = sigmoid(x.a[1] + x.b[1]), g = real_tanh(x.a[2] + x.b[2]);
    real o = sigmoid(x.a[3] + x.b[3]), squashed = real_tanh(f * x.c + i * g);
    real total = dc + dh * o * (1 - squashed * squashed);
    d.a[0] = d.b[0] = total * i * (1 - i) * g;
    d.a[1] = d.b[1] = total * f * (1 - f) * x.c;
    d.a[2] = d.b[2] = total * i * (1 - g * g);
    d.a[3] = d.b[3] = dh * o * (1 - o) * squashed;
    d.c = total * f;
  }
  return d;
}
