#include "runtime/program.h"

#include <chrono>

#include "platform/openmp.h"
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

}  // namespace

void Program::run(const Call& call, char* arena, double* seconds) const {
  const std::vector<char*> bases = bases_of(*this, call, arena);
  std::optional<MemoryCheck> check;
  if (MemoryCheck::enabled()) check.emplace(*this, call, arena);
  const FlushDenormals flush;
  Crew crew(threads);
  const auto perform = [&](size_t begin, size_t end) {
    for (size_t index = begin; index < end; ++index) {
      const Operation& operation = operations[index];
      if (check) check->before(static_cast<int>(index));
      const double start = seconds ? now() : 0;
      crew.run(operation.task_count, operation.width, [&](Range tasks, const Worker& worker) {
        operation.body(Frame(operation, bases.data(), worker), tasks);
      });
      if (seconds) seconds[index] = now() - start;
      if (check) check->after(static_cast<int>(index));
    }
  };
  if (!has_primitives) {
    const auto all = [&] { perform(0, operations.size()); };
    const bool borrow = threads > 1 && call.beside_openmp && should_borrow_openmp_team();
    return borrow ? crew.with_openmp_team(all) : all();
  }

  // oneDNN's primitives need OpenMP's team, so it runs what lies between them too.
  const TeamFlushDenormals team_flush(threads);
  for (size_t begin = 0, end = 0; begin < operations.size(); begin = end) {
    const bool primitives = operations[begin].starts_threads;
    bool wide = false;
    for (; end < operations.size() && operations[end].starts_threads == primitives; ++end)
      wide |= operations[end].width > 1;
    wide ? crew.with_openmp_team([&] { perform(begin, end); }) : perform(begin, end);
  }
}

std::vector<std::vector<std::vector<double>>> Program::time_pieces(const Call& call,
                                                                   char* arena) const {
  const std::vector<char*> bases = bases_of(*this, call, arena);
  const FlushDenormals flush;
  std::vector<std::vector<std::vector<double>>> times;
  for (const Operation& operation : operations) {
    const Job job{operation.task_count, operation.width, nullptr, nullptr};
    times.emplace_back(job.width);
    for (int share = 0; share < job.width; ++share) {
      Worker worker{0};  // one scratch, which is then as warm as each thread's own would be
      for (i64 piece = 0; piece < job.pieces(share); ++piece) {
        const Range tasks = job.tasks_of(share, {piece, piece + 1});
        const double start = now();
        operation.body(Frame(operation, bases.data(), worker), tasks);
        times.back()[share].push_back(now() - start);
        worker.previous = tasks;
      }
    }
  }
  return times;
}

}  // namespace sx
