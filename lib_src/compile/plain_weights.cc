#include "compile/plain_weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <cfloat>
#include <cstring>
#include <mutex>
#include <utility>

#include "plan/tensor.h"

namespace sx {
namespace {

using u32 = std::uint32_t;
using Floats = float __attribute__((vector_size(16), aligned(4), may_alias));
using Bits = u32 __attribute__((vector_size(16), aligned(4), may_alias));

constexpr i64 kLeastCount = 64 << 10;
// Giving a weight back takes half a millisecond, and so a small model's start would be a fifth
// longer. Small weights stay, up to an allowance of numbers.
constexpr i64 kSmallCount = 512 << 10, kAllowance = 2 << 20;
// A code says what to add to a number's bits, modulo 4: nothing, 1 or -1. The fourth is an
// exception. Each lane of a vector holds the codes of its 16 numbers of a group.
constexpr u32 kException = 2;
constexpr i64 kLanes = 4, kGroup = 16 * kLanes;

u32 code_at(const u32* group, i64 at) { return group[at % kLanes] >> at / kLanes * 2 & 3; }

Bits unscaled(Floats product, Floats scale) {
  return (Bits)(product / scale) & (Bits)(product != 0);  // a zero's sign may have been lost
}

Bits is_far_from_subnormal(Floats values) {
  return (Bits)((Floats)((Bits)values & 0x7fffffff) >= 2 * FLT_MIN);
}

// Calls `visit` with the start and the scales of each whole group, and gives Fletcher's checksum of
// what `values` then holds.
template <class Visit>
u32 for_each_group(const float* values, i64 count, i64 depth, const std::vector<float>& scale,
                   const Visit& visit) {
  Bits sum{}, sum_of_sums{};
  float scales[kGroup];
  std::fill_n(scales, kGroup, 1.f);
  for (i64 start = 0, row = 0; start + kGroup <= count; start += kGroup) {
    for (i64 at = 0; !scale.empty() && at < kGroup;) {
      row += start + at == (row + 1) * depth;
      const i64 end = std::min(kGroup, (row + 1) * depth - start);
      const float value = scale[row];
#pragma omp simd
      for (i64 i = at; i < end; ++i) scales[i] = value;
      at = end;
    }
    visit(start, reinterpret_cast<const Floats*>(scales));
    for (i64 at = 0; at < kGroup; at += kLanes)
      sum_of_sums += sum += *reinterpret_cast<const Bits*>(values + start + at);
  }
  u32 checksum = 0;
  for (i64 lane = 0; lane < kLanes; ++lane)
    checksum = (checksum * 31 + sum[lane]) * 31 + sum_of_sums[lane];
  return checksum;
}

// Unpacking must round alike in every thread, whatever mode its program has set.
class DefaultRounding {
 public:
  DefaultRounding() { std::fegetenv(&before_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultRounding() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_;
};

}  // namespace

// By repeating the packing's product, which takes a fifth of the time of unpacking.
void PlainWeights::Weight::find_corrections(const float* plain) {
  const DefaultRounding rounding;
  checksum = for_each_group(plain, count, depth, scale, [&](i64 start, const Floats* scales) {
    const Floats* const exact = reinterpret_cast<const Floats*>(plain + start);
    Bits codes{};
    for (i64 i = 0; i < kGroup / kLanes; ++i) {
      const Floats product = exact[i] * scales[i];
      const Bits difference = (Bits)exact[i] - unscaled(product, scales[i]);
      const Bits is_safe = (is_far_from_subnormal(exact[i]) & is_far_from_subnormal(product)) |
                           (Bits)((Bits)exact[i] == 0);
      const Bits is_near = (Bits)(difference + 1 <= 2) & is_safe;
      codes = codes >> 2 | ((difference & is_near) | (kException & ~is_near)) << 30;
    }
    if (!(codes[0] | codes[1] | codes[2] | codes[3])) return;
    corrections.resize(count / kGroup * kLanes);
    u32* const group = &corrections[start / kGroup * kLanes];
    *reinterpret_cast<Bits*>(group) = codes;
    const Bits odd = codes & ~(codes << 1) & 0xAAAAAAAA;
    for (i64 at = 0; (odd[0] | odd[1] | odd[2] | odd[3]) && at < kGroup; ++at) {
      if (code_at(group, at) == kException) exceptions.push_back(plain[start + at]);
    }
  });
  exceptions.insert(exceptions.end(), plain + count / kGroup * kGroup, plain + count);
}

void PlainWeights::Weight::write(float* to) const {
  const DefaultRounding rounding;
  unpack(to);
  const float* exception = exceptions.data();
  const u32 found = for_each_group(to, count, depth, scale, [&](i64 start, const Floats* scales) {
    Bits* const values = reinterpret_cast<Bits*>(to + start);
    const u32* const group = corrections.empty() ? nullptr : &corrections[start / kGroup * kLanes];
    Bits codes = group ? *reinterpret_cast<const Bits*>(group) : Bits{};
    const Bits odd = codes & ~(codes << 1) & 0xAAAAAAAA;
    for (i64 i = 0; i < kGroup / kLanes; ++i, codes >>= 2)
      values[i] = unscaled((Floats)values[i], scales[i]) + (codes & 1) - (codes & 2);
    for (i64 at = 0; (odd[0] | odd[1] | odd[2] | odd[3]) && at < kGroup; ++at) {
      if (code_at(group, at) == kException) to[start + at] = *exception++;
    }
  });
  std::copy_n(exception, count % kGroup, to + count / kGroup * kGroup);
  require(found == checksum, "a weight did not unpack to what it was");
}

void PlainWeights::offer(const float* plain, i64 rows, i64 depth, std::vector<float> scale,
                         Unpack unpack) {
  const i64 count = rows * depth;
  if (count < kLeastCount) return;
  {
    const std::lock_guard<ProcessMutex> lock(mutex_);
    if (weights_.count(plain)) return;
    i64 kept = count;
    for (const auto& [address, weight] : weights_) kept += weight.unpack ? 0 : weight.count;
    if (count < kSmallCount && kept <= kAllowance) return void(weights_[plain].count = count);
  }
  // The packing ran in this thread's mode, which may round otherwise or take subnormals for zeros.
  const auto is_subnormal = [](float value) {
    const u32 size = ((Bits)Floats{value})[0] & 0x7fffffff;
    return size && size < 0x800000;
  };
  bool pays =
      std::fegetround() == FE_TONEAREST && std::none_of(scale.begin(), scale.end(), is_subnormal);
  Weight weight{count, depth, std::move(scale), std::move(unpack), {}, {}};
  if (pays) weight.find_corrections(plain);
  pays = pays && static_cast<i64>(weight.exceptions.size()) < count / 2;
  const std::lock_guard<ProcessMutex> lock(mutex_);
  if (weights_.emplace(plain, pays ? std::move(weight) : Weight{}).second)
    releasable_.push_back(plain);
}

void PlainWeights::restore(const float* plain, bool for_good) {
  const std::lock_guard<ProcessMutex> lock(mutex_);
  if (!for_good && !weights_.count(plain)) return;
  Weight& weight = weights_[plain];
  if (weight.is_released) {
    weight.write(const_cast<float*>(plain));
    weight.is_released = false;
    releasable_.push_back(plain);
  }
  if (for_good) weight = {};
}

void PlainWeights::release() {
  const std::lock_guard<ProcessMutex> lock(mutex_);
  const i64 page = sysconf(_SC_PAGESIZE);
  for (const float* plain : std::exchange(releasable_, {})) {
    Weight& weight = weights_[plain];
    if (!weight.unpack) continue;
    weight.is_released = true;
    const i64 begin = round_up(reinterpret_cast<i64>(plain), page),
              end = reinterpret_cast<i64>(plain + weight.count) / page * page;
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
  }
}

void PlainWeights::copy(const void* from, i64 bytes, void* to) {
  const std::lock_guard<ProcessMutex> lock(mutex_);
  if (bytes) std::memcpy(to, from, bytes);
  for (const auto& [plain, weight] : weights_) {
    const i64 offset = reinterpret_cast<i64>(plain) - reinterpret_cast<i64>(from);
    if (weight.is_released && offset >= 0 && offset < bytes)
      weight.write(reinterpret_cast<float*>(static_cast<char*>(to) + offset));
  }
}

}  // namespace sx
