// A plan made concrete for one set of input shapes: operations, and where each buffer lies.
#pragma once

#include <functional>
#include <memory>

#include "plan/array.h"
#include "platform/threads.h"
#include "runtime/memory.h"

namespace sx {

// Turns places into addresses during one run.
struct Frame {
  float* const* bases;

  float* operator[](Place place) const {
    return place ? bases[place.buffer] + place.offset : nullptr;
  }
};

struct Operation {
  int step;
  std::string kernel;
  double flops;
  bool starts_threads;  // a oneDNN primitive, run by one thread outside our team
  std::function<void(const Frame&, const Team&)> run;
};

struct Choice {
  int step;
  std::string layer, algorithm;
};

struct Buffer {
  enum class Kind { arena, input, output, frozen, owned } kind;
  Lifetime lifetime{};           // arena
  size_t index = 0;              // input, output
  std::shared_ptr<Block> block;  // owned
};

struct Call {
  Arrays inputs, outputs;
  const float* frozen;
  i64 frozen_floats;
};

// One thread runs a program at a time.
class Program {
 public:
  // Where `seconds` is given, it receives each operation's time.
  void run(const Call& call, float* arena, double* seconds = nullptr);

  std::vector<Buffer> buffers;
  std::vector<Operation> operations;
  std::vector<Choice> choices;
  std::vector<Dims> output_dims;
  int threads = 1;
  i64 arena_floats = 0, peak_alive_floats = 0;
  i64 overhead_bytes = 0;  // an estimate for tables, closures and generated code

 private:
  std::vector<float*> bases_;
};

}  // namespace sx
