// One unit of a program: what it declares, and what it is given when it runs.
#pragma once

#include <functional>

#include "plan/tensor.h"
#include "platform/thread_pool.h"

namespace sx {

class Frame;

// Lifetimes, reuse of memory and the number of threads all follow from these declarations. An
// operation that asks its frame for anything that it did not declare fails.
class Operation {
 public:
  // Computes some of the tasks. Any thread may run any of them, at the same time as the others.
  using Body = std::function<void(const Frame&, Range tasks)>;

  struct Use {
    int buffer;
    bool writes;
  };
  struct Overwrite {
    Place input, result;
    bool only_copies;
  };

  explicit Operation(std::string name) : kernel(std::move(name)) {}

  Operation& tasks(i64 count) { return task_count = count, *this; }
  // The arithmetic, for reports.
  Operation& flops(double count) { return flop_count = count, *this; }
  // One core's time for all tasks. Without it, the flops and the tensors' sizes give an estimate.
  Operation& cost(double nanoseconds) { return stated_cost_ = nanoseconds, *this; }
  // Uninitialised memory for each thread.
  Operation& scratch(i64 bytes) { return scratch_bytes = round_up(bytes, 64), *this; }

  // Tensors, places (an absent one is ignored), and objects with a member `declare(Operation&)`.
  template <class... Sources>
  Operation& reads(const Sources&... sources) {
    return (read(sources), ...), *this;
  }
  // What is declared as written may be read back too.
  Operation& writes(const Tensor& tensor);
  Operation& writes(Place place);
  // Promises that no element of `result` is written before the same task has read that element of
  // `input` for the last time. The two then share memory if they are laid out alike, this operation
  // reads the input's buffer in no other way, and no later one reads it at all.
  Operation& in_place(const Tensor& input, const Tensor& result, bool only_copies = false);

  // Adds packed weights to the estimate.
  void fetches(i64 bytes) { bytes_ += static_cast<double>(bytes); }
  double nanoseconds() const;

  std::string kernel;
  i64 task_count = 1, scratch_bytes = 0;
  double flop_count = 0;
  std::vector<Use> uses;
  std::optional<Overwrite> overwrite;  // dropped where it proves unsafe

  // Set by the builder.
  Body body;
  int row = 0, width = 1;
  Place scratch_place;
  bool starts_threads = false;  // a oneDNN primitive: one task, which needs all threads at once
  // A loop lies between two operations without tasks. The first has its rounds.
  i64 opens_rounds = 0;
  bool closes_loop = false;
  // An operation without tasks leaves the innermost loop if the bool at `test` is `leaves_if`.
  Place test;
  bool leaves_if = false;
  double runs = 1;  // in one call

 private:
  void read(const Tensor& tensor);
  void read(Place place);
  template <class Source>
  void read(const Source& source) {
    source.declare(*this);
  }

  double stated_cost_ = 0, bytes_ = 0;
};

// One thread's access to memory while it runs an operation.
class Frame {
 public:
  Frame(const Operation& operation, char* const* bases, const Worker& worker, i64 round = 0)
      : operation_(operation), bases_(bases), worker_(worker), round_(round) {}

  // Null for an absent place.
  template <class T = float>
  const T* read(Place place) const {
    return reinterpret_cast<const T*>(address(place, false));
  }
  template <class T = float>
  T* write(Place place) const {
    return reinterpret_cast<T*>(address(place, true));
  }
  template <class T = float>
  const T* read(const Tensor& tensor) const {
    return read<T>(typed<T>(tensor));
  }
  template <class T = float>
  T* write(const Tensor& tensor) const {
    return write<T>(typed<T>(tensor));
  }

  template <class T = float>
  T* scratch() const {
    const Place place = operation_.scratch_place;
    if (!place) return nullptr;
    return reinterpret_cast<T*>(bases_[place.buffer] + worker_.index * operation_.scratch_bytes);
  }
  // The tasks that this thread ran last, whose traces are still in its scratch; empty at first.
  Range previous() const { return worker_.previous; }
  // Of the innermost loop, from 0.
  i64 round() const { return round_; }

 private:
  char* address(Place place, bool writes) const {
    if (!place) return nullptr;
    for (const Operation::Use& use : operation_.uses) {
      if (use.buffer == place.buffer && use.writes >= writes)
        return bases_[place.buffer] + place.offset;
    }
    refuse_undeclared(writes);
  }
  template <class T>
  Place typed(const Tensor& tensor) const {
    if (!holds<T>(tensor.type.dtype)) refuse_dtype(tensor.type.dtype);
    return tensor.place;
  }
  [[noreturn]] void refuse_undeclared(bool writes) const;
  [[noreturn]] void refuse_dtype(DType dtype) const;

  const Operation& operation_;
  char* const* bases_;
  const Worker& worker_;
  i64 round_;
};

}  // namespace sx
