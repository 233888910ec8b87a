// A saved model's weights, in memory of its own.
#pragma once

#include <list>

#include "plan/array.h"
#include "runtime/memory.h"
#include "saved/params.h"

namespace sx {

// The files may be sound, but only MXNet can run them.
struct NeedsMxnet : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct NamedArray {
  std::string name;
  Array array;
};

// Where weights come from: a params file, the caller's arrays, or both. The arrays come first.
class WeightSources {
 public:
  WeightSources(const Source* file, const std::vector<NamedArray>& arrays);

  const std::string& name() const { return name_; }  // for messages
  bool empty() const { return saved_.empty() && given_.empty(); }
  bool has(const std::string& weight) const { return given_.count(weight) || saved_.count(weight); }

 private:
  friend class Weights;

  const Source* file_;
  std::string name_ = "the params";
  std::map<std::string, SavedArray> saved_;
  std::map<std::string, Array> given_;
};

class Weights {
 public:
  // Copies one in. A frozen parameter has a hash of its own, which is quicker than a checksum.
  Array add(const WeightSources& sources, const std::string& name, bool is_frozen, int threads);

  const std::vector<NamedArray>& all() const { return arrays_; }

 private:
  Array allocate(const std::string& name, const Dims& dims, int dtype, bool is_frozen);

  std::list<Block> blocks_;
  std::list<Dims> shapes_;
  std::vector<NamedArray> arrays_;
};

template <class Read>
auto blaming(const std::string& fault, const Read& read) {
  try {
    return read();
  } catch (const std::runtime_error& error) {
    fail(fault, ": ", error.what());
  }
}

}  // namespace sx
