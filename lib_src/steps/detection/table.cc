#include "steps/detection/table.h"

#include "steps/elementwise.h"

namespace sx {
namespace {

constexpr i64 kBlock = 32;

// The compiler turns this loop into vector code.
bool any_reaches(const float* scores, float floor) {
  int found = 0;
  for (i64 i = 0; i < kBlock; ++i) found |= -static_cast<int>(scores[i] >= floor);
  return found;
}

// Most tables have one axis of rows, which needs no division.
i64 offset_of_row(i64 row, const Dims& dims, const Dims& strides) {
  return dims.size() == 1 ? row * strides[0] : offset_of(row, dims, strides);
}

Tensor collapsed(const Tensor& tensor, const Order& order) {
  std::vector<Tensor> alone = {tensor};
  collapse(alone, order);
  if (alone[0].rank() == 0) alone[0].dims = alone[0].strides = {1};
  return alone[0];
}

}  // namespace

Dims TableParts::shape(const Inputs& inputs) const {
  size_t next = 0;
  i64 total = parts.empty();
  for (i64 count : parts) total = std::min(total + count, kMaxElements);
  require(total == static_cast<i64>(inputs.step.inputs.size()) && !(width && parts.empty()),
          "its parts do not fit its inputs");
  Dims table = inputs[0];
  for (i64 count : parts) {
    const bool is_first = next == 0;
    Dims dims = inputs[next++];
    require(width ? dims.size() >= 3 : dims.size() == 3, "the part ", dims, " is not a table");
    for (; count > 1; --count) {
      Dims other = inputs[next++];
      require(other.size() == dims.size(), "cannot join ", dims, " and ", other);
      other.back() = dims.back() += other.back();
      require(other == dims, "cannot join ", inputs[next - 2], " and ", inputs[next - 1]);
    }
    if (width) {
      const i64 each = elements(part(dims, 1, static_cast<i64>(dims.size())));
      require(each % *width == 0, "cannot reshape ", dims, " to rows of ", *width);
      dims = {dims[0], each / *width, *width};
    }
    require(is_first || (dims[0] == table[0] && dims[2] == table[2]), "cannot join ", table,
            " and ", dims);
    dims[1] += is_first ? 0 : table[1];
    elements(table = dims);
  }
  return table;
}

BoxTable::BoxTable(Builder& builder, const Step& step, const TableParts& parts, i64 score_column) {
  const Dims& first = builder.dims(step.input(0));
  images_ = part(first, 0, parts.parts.empty() ? static_cast<i64>(first.size()) - 2 : 1);
  size_t next = 0;
  for (i64 count : parts.parts.empty() ? Dims{1} : parts.parts) {
    std::vector<Tensor> tensors;
    i64 width = 0;
    for (; count > 0; --count) {
      const Tensor tensor = builder.strided(step.input(next++));
      if (elements(tensor.dims) == 0) continue;
      tensors.push_back(tensor);
      width += tensor.dims.back();
    }
    if (tensors.empty()) continue;
    if (width != parts.width.value_or(width)) {  // the reshape cuts rows up, so they must exist
      Dims dims = tensors[0].dims;
      dims.back() = width;
      const Tensor whole = builder.fresh(dims, plain_order(tensors[0].rank()));
      i64 begin = 0;
      for (const Tensor& tensor : tensors) {
        emit_copy(builder, tensor, sliced(whole, whole.rank() - 1, begin, tensor.dims.back()));
        begin += tensor.dims.back();
      }
      tensors = {
          *reshaped(whole, {dims[0], elements(dims) / dims[0] / *parts.width, *parts.width})};
    }
    add(tensors, score_column);
  }
}

void BoxTable::add(const std::vector<Tensor>& tensors, i64 score_column) {
  const i64 begin = static_cast<i64>(images_.size()), end = tensors[0].rank() - 1;
  Part& own = parts_.emplace_back();
  own.first_row = rows;
  own.row_dims = part(tensors[0].dims, begin, end);
  rows += elements(own.row_dims);
  i64 first = 0;
  for (const Tensor& tensor : tensors) {
    own.columns.push_back({tensor, first, part(tensor.strides, begin, end)});
    if (score_column >= first && score_column < first + tensor.dims.back()) {
      own.scores = sliced(tensor, end, score_column - first, 1);
      const Tensor one_image{{}, own.row_dims, own.columns.back().row_strides};
      const Order order = memory_order(one_image);
      own.runs = collapsed(one_image, order);
      own.numbering = collapsed(dense_tensor({}, own.row_dims, plain_order(end - begin)), order);
    }
    first += tensor.dims.back();
  }
}

void BoxTable::declare(Operation& operation) const {
  for (const Part& own : parts_) {
    for (const Columns& columns : own.columns) operation.reads(columns.tensor);
  }
}

const float* BoxTable::image_of(const Frame& frame, const Tensor& tensor, i64 image) const {
  return frame.read(tensor) + offset_of(image, images_, tensor.strides);
}

void BoxTable::select(const Frame& frame, i64 image, float least, std::optional<i64> class_column,
                      float background, TopScores& top) const {
  float floor = least;
  for (const Part& own : parts_) {
    const float* classes = nullptr;
    const Dims* class_strides = nullptr;
    for (const Columns& columns : own.columns) {
      if (!class_column || *class_column < columns.first) break;
      const i64 column = *class_column - columns.first;
      if (column >= columns.tensor.dims.back()) continue;
      classes = image_of(frame, columns.tensor, image) + column * columns.tensor.strides.back();
      class_strides = &columns.row_strides;
    }
    const i64 length = own.runs.dims.back(), step = own.runs.strides.back();
    const float* first = image_of(frame, own.scores, image);
    for (i64 start = 0, count = elements(own.row_dims); start < count; start += length) {
      const float* scores = first + offset_of(start, own.runs.dims, own.runs.strides);
      for (i64 begin = 0; begin < length; begin += kBlock) {
        const i64 end = std::min(length, begin + kBlock);
        if (step == 1 && end == begin + kBlock && !any_reaches(scores + begin, floor)) continue;
        for (i64 at = begin; at < end; ++at) {
          const float score = scores[at * step];
          if (!(score >= floor && score > least)) continue;
          const i64 row = offset_of_row(start + at, own.numbering.dims, own.numbering.strides);
          if (classes && classes[offset_of_row(row, own.row_dims, *class_strides)] == background)
            continue;
          top.offer(score, own.first_row + row);
          floor = std::max(floor, top.floor());
        }
      }
    }
  }
}

void BoxTable::copy_row(const Frame& frame, i64 image, i64 row, float* to) const {
  const Part& own = std::partition_point(
      parts_.begin(), parts_.end(), [&](const Part& each) { return each.first_row <= row; })[-1];
  for (const Columns& columns : own.columns) {
    const float* from = image_of(frame, columns.tensor, image) +
                        offset_of_row(row - own.first_row, own.row_dims, columns.row_strides);
    for (i64 col = 0; col < columns.tensor.dims.back(); ++col)
      *to++ = from[col * columns.tensor.strides.back()];
  }
}

}  // namespace sx
