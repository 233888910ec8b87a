#include "runtime/program.h"

#include <chrono>

#include "onednn/host_openmp.h"
#include "platform/fork.h"
#include "runtime/checking.h"

namespace sx {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

char* base_of(const Buffer& buffer, const Call& call, char* arena) {
  switch (buffer.kind) {
    case Buffer::Kind::arena:
      return arena + buffer.offset;
    case Buffer::Kind::input:
      return static_cast<char*>(call.inputs[buffer.index].data);
    case Buffer::Kind::output:
      return static_cast<char*>(call.outputs[buffer.index].data);
    case Buffer::Kind::frozen:
      return reinterpret_cast<char*>(const_cast<float*>(call.frozen));
    case Buffer::Kind::owned:
      break;
  }
  return buffer.block->data<char>();
}

std::vector<char*> bases_of(const Program& program, const Call& call, char* arena) {
  std::vector<char*> bases;
  bases.reserve(program.buffers.size());
  for (const Buffer& buffer : program.buffers) bases.push_back(base_of(buffer, call, arena));
  return bases;
}

// Goes through the operations in the order in which they run.
class Cursor {
 public:
  Cursor(const std::vector<Operation>& operations, char* const* bases)
      : operations_(operations), bases_(bases) {}

  bool done() const { return index_ == operations_.size(); }
  size_t index() const { return index_; }
  i64 round() const { return loops_.empty() ? 0 : loops_.back().round; }

  void advance() {
    leaves_ ? leave_loop() : go_on();
    // Now, since the test's memory is given up with the operation.
    const Place test = done() ? Place{} : operations_[index_].test;
    leaves_ = test && (bases_[test.buffer][test.offset] != 0) == operations_[index_].leaves_if;
  }

 private:
  void leave_loop() {
    for (int open = 1; open > 0;) {
      const Operation& skipped = operations_[++index_];
      open += (skipped.opens_rounds > 0) - skipped.closes_loop;
    }
    loops_.pop_back();
  }

  void go_on() {
    if (operations_[index_].opens_rounds) loops_.push_back({index_, 0});
    for (++index_; !done() && operations_[index_].closes_loop;) {
      Loop& loop = loops_.back();
      if (++loop.round == operations_[loop.opening].opens_rounds) return loops_.pop_back();
      index_ = loop.opening + 1;
    }
  }

  struct Loop {
    size_t opening;
    i64 round;
  };

  const std::vector<Operation>& operations_;
  char* const* bases_;
  size_t index_ = 0;
  bool leaves_ = false;
  std::vector<Loop> loops_;
};

}  // namespace

void Program::run(const Call& call, char* arena, double* seconds) const {
  std::vector<char*> bases = bases_of(*this, call, arena);
  std::optional<MemoryCheck> check;
  if (MemoryCheck::enabled()) check.emplace(*this, call, arena);
  const bool borrows = threads > 1 && call.beside_openmp && should_borrow_openmp_team(threads);
  const ForkWindow window;
  Team team(threads, !call.beside_openmp);
  if (has_primitives && team.reserve() < threads) throw NoThreads();
  const auto perform_slice = [&] {
    for (Cursor at(operations, bases.data()); !at.done(); at.advance()) {
      const size_t index = at.index();
      const i64 round = at.round();
      const Operation& operation = operations[index];
      if (check) check->before(static_cast<int>(index));
      const double start = seconds ? now() : 0;
      team.run(operation.task_count, operation.width, [&](Range tasks, const Worker& worker) {
        operation.body(Frame(operation, bases.data(), worker, round), tasks);
      });
      if (seconds) seconds[index] += now() - start;
      if (check) check->after(static_cast<int>(index));
    }
  };
  const auto perform = [&] {
    for (i64 first = 0;;) {
      perform_slice();
      const i64 step = std::min(slice, items - slice - first);  // the last slice may overlap
      if (step == 0) return;
      first += step;
      for (size_t index = 0; index < bases.size(); ++index)
        bases[index] += step * buffers[index].item_bytes;
    }
  };
  borrows ? team.borrow(run_on_openmp_team, perform) : perform();
}

std::vector<std::vector<std::vector<double>>> Program::time_pieces(const Call& call,
                                                                   char* arena) const {
  const std::vector<char*> bases = bases_of(*this, call, arena);
  const ForkWindow window;
  Team team(has_primitives ? threads : 1);
  if (has_primitives && team.reserve() < threads) throw NoThreads();
  std::vector<std::vector<std::vector<double>>> times(operations.size());
  for (Cursor at(operations, bases.data()); !at.done(); at.advance()) {
    const Operation& operation = operations[at.index()];
    const Job job{operation.task_count, operation.width, nullptr, nullptr};
    times[at.index()].resize(job.width);
    for (int share = 0; share < job.width; ++share) {
      std::vector<double>& pieces = times[at.index()][share];
      pieces.resize(job.pieces(share));
      Worker worker{0};  // one scratch, which is then as warm as each thread's own would be
      for (i64 piece = 0; piece < job.pieces(share); ++piece) {
        const Range tasks = job.tasks_of(share, {piece, piece + 1});
        const double start = now();
        operation.body(Frame(operation, bases.data(), worker, at.round()), tasks);
        pieces[piece] += now() - start;
        worker.previous = tasks;
      }
    }
  }
  return times;
}

}  // namespace sx
