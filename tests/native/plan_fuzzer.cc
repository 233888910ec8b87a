// libFuzzer's entry point: parses a plan, builds it and runs it. Each of the plan's inputs carries
// a "shape" here, so that shapes are mutated too.
#include <list>
#include <random>

#include "compile/builder.h"

using namespace sx;

namespace {

constexpr i64 kLimit = 1 << 17;

void run(std::string_view source) {
  static const Block kFrozen(4 * kLimit);
  const Plan plan(source);
  const Json json = Json::parse(source);
  std::list<Dims> shapes;
  std::list<Block> storage;
  const auto array = [&](const Dims& dims) {
    require(elements(dims) <= kLimit, "too large to fuzz");
    return Array{storage.emplace_back(4 * elements(dims)).data(), shapes.emplace_back(dims).data(),
                 static_cast<int>(dims.size()), kFloat32, 0};
  };
  std::vector<Array> inputs, outputs;
  for (const Json& input : json["inputs"].items())
    inputs.push_back(array(input["shape"].integers(0)));
  Call call{{inputs.data(), inputs.size()}, {}, kFrozen.data(), kLimit};
  for (const Dims& dims : infer_shapes(plan, call))
    require(elements(dims) <= kLimit, "too large to fuzz");
  SharedBlocks shared;
  const ThreadCount one(1);
  const auto program = build_program({plan, call, shared, 1, ""});
  double flops = 0;
  for (const Operation& operation : program->operations) flops += operation.flop_count;
  require(program->arena_bytes <= 256 * kLimit && flops < 1e8, "too large to fuzz");
  for (const Dims& dims : program->output_dims) outputs.push_back(array(dims));
  call.outputs = {outputs.data(), outputs.size()};
  program->run(call, Block(program->arena_bytes).data<char>());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    run({data, size});
  } catch (const std::exception&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t capacity);

// Most byte edits only break the JSON, so three mutations in four change numbers instead.
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t capacity, unsigned seed) {
  constexpr i64 kExtremes[] = {-1, 64, 129, 1 << 20, (1LL << 31) - 1, -(1LL << 31), 1LL << 62};
  std::minstd_rand random(seed);
  if (size == 0 || random() % 4 == 0) return LLVMFuzzerMutate(data, size, capacity);
  std::string plan(data, size);
  for (int edits = 1 + random() % 2; edits > 0; --edits) {
    const size_t begin = plan.find_first_of("-0123456789", random() % plan.size());
    if (begin == plan.npos) continue;
    const i64 value = random() % 4 ? static_cast<i64>(random() % 14) - 3
                                   : kExtremes[random() % std::size(kExtremes)];
    plan.replace(begin, plan.find_first_not_of("-0123456789", begin) - begin,
                 std::to_string(value));
  }
  return plan.copy(data, capacity);
}
