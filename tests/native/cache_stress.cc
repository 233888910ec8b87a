// Threads that share regions, change shapes and weights, and evict, for ThreadSanitizer to watch.
#include <iostream>
#include <thread>

#include "platform/hash.h"
#include "runtime/region.h"

using namespace sx;

namespace {

constexpr i64 kWidth = 24;
const std::string kPlan = R"({"format":1,"options":{"layout":"auto","threads":1},)"
                          R"("inputs":[{"name":"x"},{"name":"w","weight":true}],)"
                          R"("steps":[{"kind":"dense","inputs":[0,1]}],"outputs":[2]})";

bool multiplies_right(Region& region, i64 rows, std::vector<float>& weights) {
  std::vector<float> x(rows * kWidth, 1), y(rows * kWidth);
  const i64 shape[] = {rows, kWidth}, square[] = {kWidth, kWidth};
  const Array inputs[] = {{x.data(), shape, 2, kFloat32, 1},
                          {weights.data(), square, 2, kFloat32, 1}};
  const Array output{y.data(), shape, 2, kFloat32, 1};
  region.run({inputs, 2}, {&output, 1});
  return y == std::vector<float>(y.size(), weights[0] * kWidth);
}

}  // namespace

int main() {
  const std::string hash = to_hex(hash_bytes(kPlan.data(), kPlan.size()));
  std::vector<std::vector<float>> weights;
  for (float value : {1.f, 2.f, 3.f}) weights.emplace_back(kWidth * kWidth, value);
  Region shared({kPlan, hash, "", Binding::open()});
  std::atomic<int> wrong{0};
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int call = 0; call < 1500; ++call) {
        const std::string binding = call % 3 ? "" : Binding::open();
        Region own({kPlan, hash, "", binding});
        wrong += !multiplies_right(call % 2 ? own : shared, 1 + (call * 7 + thread) % 90,
                                   weights[(call / 50 + thread) % 3]);
        Binding::close(binding);
        if (call % 100 == thread) Cache::instance().set_capacity(call % 400 * 100);
        if (call % 300 == thread) Cache::instance().clear();
        if (call % 50 == 0) Cache::instance().report();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::cout << wrong << " wrong results\n";
  return wrong != 0;
}
