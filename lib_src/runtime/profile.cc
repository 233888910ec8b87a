#include "runtime/profile.h"

#include <list>
#include <map>

namespace sx {
namespace {

using Pieces = std::vector<std::vector<double>>;  // [share][piece]

struct Times {
  double seconds = 0;
  Pieces pieces;
};

template <class Runs, class Pick>
double median(const Runs& runs, const Pick& pick) {
  std::vector<double> samples;
  for (const auto& run : runs) samples.push_back(pick(run));
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

std::vector<Times> measure(const Program& program, Call call, int repeats, bool by_piece) {
  std::vector<Times> times(program.operations.size());
  if (repeats <= 0) return times;
  std::list<Block> storage;
  std::vector<Array> outputs;
  for (const Dims& dims : program.output_dims) {
    Array output{nullptr, dims.data(), static_cast<int>(dims.size()),
                 program.output_dtypes[outputs.size()], 0};
    output.data = storage.emplace_back(output.bytes()).data<void>();
    outputs.push_back(output);
  }
  call.outputs = {outputs.data(), outputs.size()};
  char* const arena = storage.emplace_back(program.arena_bytes).data<char>();
  program.run(call, arena);
  if (!by_piece) {
    std::vector<std::vector<double>> runs(repeats, std::vector<double>(times.size()));
    for (std::vector<double>& seconds : runs) program.run(call, arena, seconds.data());
    for (size_t index = 0; index < times.size(); ++index)
      times[index].seconds = median(runs, [&](const auto& run) { return run[index]; });
    return times;
  }
  std::vector<std::vector<Pieces>> runs(repeats);
  for (std::vector<Pieces>& run : runs) run = program.time_pieces(call, arena);
  for (size_t index = 0; index < times.size(); ++index) {
    Pieces& pieces = times[index].pieces = runs[0][index];
    for (size_t share = 0; share < pieces.size(); ++share) {
      for (size_t piece = 0; piece < pieces[share].size(); ++piece) {
        times[index].seconds += pieces[share][piece] =
            median(runs, [&](const auto& run) { return run[index][share][piece]; });
      }
    }
  }
  return times;
}

template <class Items, class Write>
std::string list(const Items& items, const Write& write) {
  std::string out;
  for (const auto& item : items) out += (out.empty() ? "" : ",") + write(item);
  return '[' + out + ']';
}

template <class Number>
std::string numbers(const std::vector<Number>& items) {
  return list(items, text<Number>);
}

// All such names are the library's own, and need no escapes.
std::string name_or_null(const std::string& name) {
  return name.empty() ? "null" : '"' + name + '"';
}

std::string describe_row(const Program& program, const Row& row, const std::vector<size_t>& members,
                         const std::vector<Times>& times) {
  double flops = 0, seconds = 0;
  const Operation* main = &program.operations[members[0]];
  const std::string operations = list(members, [&](size_t index) {
    const Operation& each = program.operations[index];
    flops += each.flop_count * each.runs;
    seconds += times[index].seconds;
    if (each.flop_count * each.runs >= main->flop_count * main->runs) main = &each;
    return text(R"({"kernel":")", each.kernel, R"(","flops":)", each.flop_count * each.runs,
                R"(,"seconds":)", times[index].seconds, R"(,"tasks":)", each.task_count,
                R"(,"width":)", each.starts_threads ? program.threads : each.width,
                R"(,"in_place":)", each.overwrite ? "true" : "false", R"(,"pieces":)",
                list(times[index].pieces, numbers<double>), '}');
  });
  return text(R"({"steps":)", numbers(row.steps), R"(,"group":)", name_or_null(row.group),
              R"(,"algorithm":)", name_or_null(row.algorithm), R"(,"kernel":")", main->kernel,
              R"(","flops":)", flops, R"(,"seconds":)", seconds, R"(,"operations":)", operations,
              '}');
}

}  // namespace

std::string profile_program(const Program& program, Call call, int repeats, bool by_piece) {
  const std::vector<Times> times = measure(program, call, repeats, by_piece);
  std::map<int, std::vector<size_t>> by_row;
  for (size_t index = 0; index < times.size(); ++index) {
    const Operation& each = program.operations[index];
    if (!each.opens_rounds && !each.closes_loop) by_row[each.row].push_back(index);
  }
  const std::string rows = list(by_row, [&](const auto& entry) {
    return describe_row(program, program.rows[entry.first], entry.second, times);
  });
  const std::string choices = list(program.choices, [](const Choice& choice) {
    return text(R"({"steps":)", numbers(choice.steps), R"(,"key":")", choice.key,
                R"(","algorithm":")", choice.algorithm, R"("})");
  });
  return text(R"({"threads":)", program.threads, R"(,"arena_bytes":)", program.arena_bytes,
              R"(,"peak_alive_bytes":)", program.peak_alive_bytes, R"(,"rows":)", rows,
              R"(,"decisions":)", choices, '}');
}

}  // namespace sx
