// SHA-1 and SHA-256, as FIPS 180-4 defines them, with which a model hub identifies the contents of its files.
#include "cli/modules.h"

#include <lauxlib.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK_BYTES = 64, LENGTH_BYTES = 8, SHA1_WORDS = 5, SHA256_WORDS = 8, SHA1_ROUNDS = 80, SHA256_ROUNDS = 64 };

typedef struct {
  int words; // of the state, which tells the two algorithms apart
  uint32_t state[SHA256_WORDS], constants[SHA256_ROUNDS];
  uint64_t length;
  uint8_t block[BLOCK_BYTES]; // its first `length % BLOCK_BYTES` bytes are waiting
} digest;

static const char DIGEST[] = "oa.Digest";

static uint32_t right(uint32_t x, int bits) { return x >> bits | x << (32 - bits); }
static uint32_t left(uint32_t x, int bits) { return right(x, 32 - bits); }
static uint32_t choose(uint32_t x, uint32_t y, uint32_t z) { return z ^ (x & (y ^ z)); }
static uint32_t majority(uint32_t x, uint32_t y, uint32_t z) { return (x & y) | (z & (x | y)); }

static void mix_sha1(digest *self, uint32_t *w) {
  uint32_t *state = self->state, a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
  for (int t = 0; t < SHA1_ROUNDS; t++) {
    if (t >= 16) w[t] = left(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 1);
    int stage = t / 20;
    uint32_t mixed = stage == 0 ? choose(b, c, d) : stage == 2 ? majority(b, c, d) : b ^ c ^ d;
    uint32_t next = left(a, 5) + mixed + e + self->constants[stage] + w[t];
    e = d, d = c, c = left(b, 30), b = a, a = next;
  }
  state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
}

static void mix_sha256(digest *self, uint32_t *w) {
  uint32_t *state = self->state, a = state[0], b = state[1], c = state[2], d = state[3];
  uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
  for (int t = 0; t < SHA256_ROUNDS; t++) {
    if (t >= 16) {
      uint32_t far = w[t - 15], near = w[t - 2];
      w[t] = w[t - 16] + (right(far, 7) ^ right(far, 18) ^ far >> 3) + w[t - 7] +
             (right(near, 17) ^ right(near, 19) ^ near >> 10);
    }
    uint32_t first = h + (right(e, 6) ^ right(e, 11) ^ right(e, 25)) + choose(e, f, g) + self->constants[t] + w[t];
    uint32_t second = (right(a, 2) ^ right(a, 13) ^ right(a, 22)) + majority(a, b, c);
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  state[0] += a, state[1] += b, state[2] += c, state[3] += d;
  state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

static void absorb(digest *self, const uint8_t *bytes, size_t count) {
  while (count > 0) {
    size_t waiting = self->length % BLOCK_BYTES, taken = count < BLOCK_BYTES - waiting ? count : BLOCK_BYTES - waiting;
    memcpy(self->block + waiting, bytes, taken);
    self->length += taken, bytes += taken, count -= taken;
    if (waiting + taken < BLOCK_BYTES) return;
    uint32_t schedule[SHA1_ROUNDS];
    for (size_t i = 0; i < BLOCK_BYTES / 4; i++) {
      const uint8_t *word = self->block + 4 * i;
      schedule[i] = (uint32_t)word[0] << 24 | (uint32_t)word[1] << 16 | (uint32_t)word[2] << 8 | word[3];
    }
    (self->words == SHA1_WORDS ? mix_sha1 : mix_sha256)(self, schedule);
  }
}

static uint32_t fraction_bits(double x) { return (uint32_t)ldexp(x - floor(x), 32); }

// Its state starts with the fractions of the first primes' square roots, and its constants are those of cube roots.
static void start_sha256(digest *self) {
  *self = (digest){.words = SHA256_WORDS};
  for (int found = 0, number = 2; found < SHA256_ROUNDS; number++) {
    int divisor = 2;
    while (number % divisor != 0) divisor++;
    if (divisor < number) continue;
    if (found < SHA256_WORDS) self->state[found] = fraction_bits(sqrt(number));
    self->constants[found++] = fraction_bits(cbrt(number));
  }
}

// digest:add(bytes)
static int add(lua_State *L) {
  digest *self = luaL_checkudata(L, 1, DIGEST);
  size_t count;
  const char *bytes = luaL_checklstring(L, 2, &count);
  absorb(self, (const uint8_t *)bytes, count);
  return 0;
}

// digest:hex(): that of all the bytes so far.
static int hex(lua_State *L) {
  digest ended = *(digest *)luaL_checkudata(L, 1, DIGEST);
  uint64_t bits = 8 * ended.length;
  absorb(&ended, &(uint8_t){0x80}, 1);
  while (ended.length % BLOCK_BYTES != BLOCK_BYTES - LENGTH_BYTES) absorb(&ended, &(uint8_t){0}, 1);
  for (int i = LENGTH_BYTES - 1; i >= 0; i--) absorb(&ended, &(uint8_t){(uint8_t)(bits >> 8 * i)}, 1);
  char text[8 * SHA256_WORDS + 1] = "";
  for (size_t i = 0; i < (size_t)ended.words; i++) snprintf(text + 8 * i, 9, "%08x", (unsigned)ended.state[i]);
  lua_pushstring(L, text);
  return 1;
}

int oa_lua_new_digest(lua_State *L) {
  static const char *const algorithms[] = {"sha1", "sha256", NULL};
  static const luaL_Reg methods[] = {{"add", add}, {"hex", hex}, {0}};
  int algorithm = luaL_checkoption(L, 1, NULL, algorithms);
  digest *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (digest){.words = SHA1_WORDS,
                   .state = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0},
                   .constants = {0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6}};
  if (algorithm == 1) start_sha256(self);
  if (luaL_newmetatable(L, DIGEST)) {
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);
  return 1;
}
