// For ThreadSanitizer to watch: threads that share regions, change shapes and weights, and evict;
// then the networks in the files that are named (see stress_networks.py), each with its helpers.
#include <fstream>
#include <iostream>
#include <random>
#include <thread>

#include "platform/hash.h"
#include "runtime/region.h"

using namespace sx;

namespace {

constexpr i64 kWidth = 24;
const std::string kPlan =
    R"({"format":2,"options":{"layout":"auto","threads":1},)"
    R"("inputs":[{"name":"x"},{"name":"w","weight":true}],)"
    R"("steps":[{"kind":"dense","inputs":[0,1],"attrs":{"channels":24}}],"outputs":[2]})";

bool multiplies_right(Region& region, i64 rows, std::vector<float>& weights) {
  std::vector<float> x(rows * kWidth, 1), y(rows * kWidth);
  const i64 shape[] = {rows, kWidth}, square[] = {kWidth, kWidth};
  const Array inputs[] = {{x.data(), shape, 2, kFloat32, 1},
                          {weights.data(), square, 2, kFloat32, 1}};
  const Array output{y.data(), shape, 2, kFloat32, 1};
  region.run({inputs, 2}, {&output, 1});
  return y == std::vector<float>(y.size(), weights[0] * kWidth);
}

int stress_the_cache() {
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
  return wrong;
}

// Alone, and then from two callers at once. Whoever computed what, all get the same bits.
int stress_a_network(const char* path) {
  std::ifstream file(path);
  std::string plan;
  require(!!std::getline(file, plan), "cannot read ", path);
  std::list<Dims> shapes;
  std::list<std::vector<float>> values;
  std::vector<Array> inputs;
  std::minstd_rand random;
  for (int rank; file >> rank;) {
    Dims& dims = shapes.emplace_back(rank);
    for (i64& size : dims) file >> size;
    for (float& value : values.emplace_back(elements(dims)))
      value = static_cast<float>(1 + random() % 100) / 1000;
    inputs.push_back({values.back().data(), dims.data(), rank, kFloat32, 1});
  }
  const std::string hash = to_hex(hash_bytes(plan.data(), plan.size())), binding = Binding::open();
  Region region({plan, hash, "", binding});
  const auto run = [&] {
    const auto types = region.output_types({inputs.data(), inputs.size()});
    std::list<std::string> results;
    std::vector<Array> outputs;
    for (const auto& [dtype, dims] : types) {
      char* data = results.emplace_back(elements(dims) * size_of(dtype), 0).data();
      outputs.push_back({data, dims.data(), static_cast<int>(dims.size()), dtype, 1});
    }
    region.run({inputs.data(), inputs.size()}, {outputs.data(), outputs.size()});
    return results;
  };
  const auto expected = run();
  std::atomic<int> wrong{0};
  std::thread other([&] { wrong += run() != expected; });
  wrong += run() != expected;
  other.join();
  Binding::close(binding);
  return wrong;
}

}  // namespace

int main(int count, char** arguments) {
  int wrong = stress_the_cache();
  for (int index = 1; index < count; ++index) wrong += stress_a_network(arguments[index]);
  std::cout << wrong << " wrong results, with " << count - 1 << " networks\n";
  return wrong != 0;
}
