#include "compile/arena.h"

#include <map>
#include <numeric>

namespace sx {
namespace {

using Buffers = std::vector<Buffer*>;

// `owners` says whose memory each buffer uses.
void derive_lifetimes(Program& program, const std::vector<int>& owners) {
  for (Buffer& buffer : program.buffers) buffer.first = buffer.last = -1;
  for (int index = 0; index < static_cast<int>(program.operations.size()); ++index) {
    for (const Operation::Use& use : program.operations[index].uses) {
      Buffer& buffer = program.buffers[owners[use.buffer]];
      if (buffer.first < 0) buffer.first = index;
      buffer.last = index;
    }
  }
}

bool can_overwrite(const Program& program, int index) {
  const Operation& operation = program.operations[index];
  const int from = operation.overwrite->input.buffer, to = operation.overwrite->result.buffer;
  const auto used_once = [&](int buffer) {
    return std::count_if(operation.uses.begin(), operation.uses.end(),
                         [=](const Operation::Use& use) { return use.buffer == buffer; }) == 1;
  };
  const Buffer &input = program.buffers[from], &result = program.buffers[to];
  return input.kind == Buffer::Kind::arena && result.kind == Buffer::Kind::arena && from != to &&
         input.last == index && result.first == index && result.bytes <= input.bytes &&
         used_once(from) && used_once(to);
}

i64 peak_alive(const Buffers& buffers) {
  std::map<int, i64> changes;
  for (const Buffer* buffer : buffers) {
    changes[buffer->first] += buffer->bytes;
    changes[buffer->last + 1] -= buffer->bytes;
  }
  i64 alive = 0, peak = 0;
  for (const auto& [operation, change] : changes) peak = std::max(peak, alive += change);
  return peak;
}

i64 place_in_order(const Buffers& buffers) {
  // What is placed is listed by stretches of operations, so a long program is not searched whole.
  constexpr int kStretch = 16;
  std::map<int, Buffers> placed;
  Buffers rivals;
  i64 total = 0;
  for (Buffer* buffer : buffers) {
    rivals.clear();
    for (int stretch = buffer->first / kStretch; stretch <= buffer->last / kStretch; ++stretch) {
      Buffers& alive = placed[stretch];
      for (Buffer* other : alive) {
        const int met = std::max(other->first, buffer->first);
        if (met / kStretch == stretch && met <= std::min(other->last, buffer->last))
          rivals.push_back(other);
      }
      alive.push_back(buffer);
    }
    std::sort(rivals.begin(), rivals.end(),
              [](const Buffer* a, const Buffer* b) { return a->offset < b->offset; });
    buffer->offset = 0;
    for (const Buffer* other : rivals) {
      if (other->offset >= buffer->offset + buffer->bytes) break;
      buffer->offset = std::max(buffer->offset, other->offset + other->bytes);
    }
    total = std::max(total, buffer->offset + buffer->bytes);
  }
  return total;
}

// First fit, in whichever of a few orders packs best: no one order suits every network.
i64 place(Buffers buffers, i64 floor) {
  using Priority = double (*)(const Buffer*);
  constexpr Priority kPriorities[] = {
      [](const Buffer* b) { return static_cast<double>(b->bytes); },
      [](const Buffer* b) { return static_cast<double>(b->bytes) * (b->last - b->first + 1); },
      [](const Buffer* b) { return static_cast<double>(-b->first); },
      [](const Buffer* b) { return static_cast<double>(b->last); }};
  Buffers best;
  i64 best_total = -1;
  for (Priority priority : kPriorities) {
    std::stable_sort(buffers.begin(), buffers.end(),
                     [&](const Buffer* a, const Buffer* b) { return priority(a) > priority(b); });
    const i64 total = place_in_order(buffers);
    if (total == floor) return total;
    if (best_total < 0 || total < best_total) best = buffers, best_total = total;
  }
  return place_in_order(best);
}

}  // namespace

void lay_out_arena(Program& program) {
  std::vector<Operation>& operations = program.operations;
  std::vector<int> owners(program.buffers.size());
  std::iota(owners.begin(), owners.end(), 0);
  derive_lifetimes(program, owners);
  for (int index = 0; index < static_cast<int>(operations.size()); ++index) {
    std::optional<Operation::Overwrite>& overwrite = operations[index].overwrite;
    if (overwrite && !can_overwrite(program, index)) overwrite.reset();
    if (overwrite) owners[overwrite->result.buffer] = owners[overwrite->input.buffer];
  }
  const auto idle = [](const Operation& each) {
    return each.overwrite && each.overwrite->only_copies;
  };
  operations.erase(std::remove_if(operations.begin(), operations.end(), idle), operations.end());
  derive_lifetimes(program, owners);

  Buffers used;
  for (Buffer& buffer : program.buffers) {
    if (buffer.kind == Buffer::Kind::arena && buffer.first >= 0) used.push_back(&buffer);
  }
  program.peak_alive_bytes = peak_alive(used);
  program.arena_bytes = place(used, program.peak_alive_bytes);
  for (size_t index = 0; index < owners.size(); ++index)
    program.buffers[index] = program.buffers[owners[index]];
}

}  // namespace sx
