#include "platform/hash.h"

#include <cstring>

namespace sx {
namespace {

using u64 = std::uint64_t;
constexpr u64 kPrime[5] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                           0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};

u64 rotate(u64 x, int bits) { return x << bits | x >> (64 - bits); }
u64 absorb(u64 state, u64 word) { return rotate(state + word * kPrime[1], 31) * kPrime[0]; }

template <class Word>
u64 read(const unsigned char* at) {
  Word word;
  std::memcpy(&word, at, sizeof word);
  return word;
}

}  // namespace

u64 hash_bytes(const void* data, size_t size) {
  const auto* bytes = static_cast<const unsigned char*>(data);
  size_t at = 0;
  u64 hash = kPrime[4];
  if (size >= 32) {
    u64 lanes[4] = {kPrime[0] + kPrime[1], kPrime[1], 0, 0 - kPrime[0]};
    for (; at + 32 <= size; at += 32) {
#pragma GCC unroll 4  // or the lanes stay in memory
      for (int i = 0; i < 4; ++i) lanes[i] = absorb(lanes[i], read<u64>(bytes + at + 8 * i));
    }
    hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (u64 lane : lanes) hash = (hash ^ absorb(0, lane)) * kPrime[0] + kPrime[3];
  }
  hash += size;
  for (; at + 8 <= size; at += 8) {
    hash = rotate(hash ^ absorb(0, read<u64>(bytes + at)), 27) * kPrime[0] + kPrime[3];
  }
  if (at + 4 <= size) {
    hash = rotate(hash ^ read<std::uint32_t>(bytes + at) * kPrime[0], 23) * kPrime[1] + kPrime[2];
    at += 4;
  }
  for (; at < size; ++at) hash = rotate(hash ^ bytes[at] * kPrime[4], 11) * kPrime[0];
  hash = (hash ^ hash >> 33) * kPrime[1];
  hash = (hash ^ hash >> 29) * kPrime[2];
  return hash ^ hash >> 32;
}

std::string to_hex(u64 hash) {
  std::string digits(16, '0');
  for (int i = 15; i >= 0; --i, hash >>= 4) digits[i] = "0123456789abcdef"[hash & 15];
  return digits;
}

}  // namespace sx
