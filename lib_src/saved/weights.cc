#include "saved/weights.h"

#include <algorithm>
#include <cstring>

#include "platform/fork.h"
#include "platform/pages.h"
#include "platform/thread_pool.h"

namespace sx {
namespace {

constexpr char kNotParams[] = " is truncated, damaged or not a params file";
constexpr i64 kPieceBytes = 256 << 10, kBytesForAThread = 8 << 20;

}  // namespace

WeightSources::WeightSources(const Source* file, const std::vector<NamedArray>& arrays)
    : file_(file) {
  for (const auto& [name, array] : arrays) given_[name] = array;
  if (!file) return;
  name_ = file->name() + (file->has_holes() ? ", a sparse file with unwritten holes," : "");
  saved_ = blaming(name_ + kNotParams, [&] { return read_params(*file); });
}

Array Weights::allocate(const std::string& name, const Dims& dims, int dtype, bool is_frozen) {
  const Dims& shape = shapes_.emplace_back(dims);
  constexpr size_t kVersion = 1;  // it never changes
  Array array{nullptr, shape.data(), static_cast<int>(shape.size()), dtype, kVersion};
  array.data = blocks_.emplace_back(array.bytes()).data<void>();
  // Parts of it will be given back, and huge pages would fill the gaps again.
  if (is_frozen) prefer_small_pages(array.data, array.bytes());
  return arrays_.emplace_back(NamedArray{name, array}).array;
}

Array Weights::add(const WeightSources& sources, const std::string& name, bool is_frozen,
                   int threads) {
  const ForkWindow window;
  if (const auto given = sources.given_.find(name); given != sources.given_.end()) {
    const Array array = allocate(name, given->second.dims(), given->second.dtype, is_frozen);
    if (array.bytes()) std::memcpy(array.data, given->second.data, array.bytes());
    return array;
  }
  const SavedArray& saved = sources.saved_.at(name);
  if (!saved.obstacle.empty())
    throw NeedsMxnet(text(sources.name(), " needs MXNet, since '", name, "' ", saved.obstacle));
  const Array array = allocate(name, saved.dims, saved.dtype, is_frozen);
  blaming(sources.name() + kNotParams, [&] {
    // Most of the time goes on fresh pages, which several threads get sooner.
    const i64 bytes = saved.bytes, width = std::clamp<i64>(bytes / kBytesForAThread, 1, threads);
    parallel_for(static_cast<int>(width), divide_up(bytes, kPieceBytes), [&](Range some) {
      for (i64 at = some.begin * kPieceBytes; at < some.end * kPieceBytes; at += kPieceBytes) {
        char* const piece = static_cast<char*>(array.data) + at;
        const i64 size = std::min(kPieceBytes, bytes - at);
        if (bytes > kPieceBytes) populate_pages(piece, size);
        sources.file_->read(saved.start + at, size, piece);
      }
    });
    require(is_frozen || saved.matches_checksum(*sources.file_, array.data), "'", name,
            "' does not match its checksum");
  });
  return array;
}

}  // namespace sx
