// Selection, suppression, and box_nms, which is little else.
#include "steps/detection/suppression.h"

#include "steps/elementwise.h"

namespace sx {
namespace {

constexpr auto kIsBetter = [](const TopScores::Entry& a, const TopScores::Entry& b) {
  return a.score > b.score || (a.score == b.score && a.index < b.index);
};

struct BoxNms {
  float overlap, least_score;
  i64 box_column, score_column, background;
  BoxFormat in_format, out_format;
  std::optional<i64> class_column, candidates;
  bool across_classes;
  std::optional<i64> read_axis, read_count;

  void declare(Fields& field) {
    field("overlap", overlap);
    field("least_score", least_score);
    field("box_column", box_column, 0);
    field("score_column", score_column, 0);
    field("background", background);
    field("in_format", in_format, box_formats());
    field("out_format", out_format, box_formats());
    field("class_column", class_column, 0);
    field("candidates", candidates, 1);
    field("across_classes", across_classes);
    field("read_axis", read_axis);
    field("read_count", read_count, 1);
  }
};

Dims nms_shape(const Step& step, const Inputs& inputs) {
  const BoxNms& nms = step.as<BoxNms>();
  Dims dims = inputs[0];
  const i64 rank = static_cast<i64>(dims.size());
  require(rank >= 2 && dims.back() > std::max({nms.box_column + 3, nms.score_column,
                                               nms.class_column.value_or(0)}),
          "the input ", dims, " lacks the columns of a box, its score or its class");
  if (nms.read_axis && nms.read_count && resolve_axis(*nms.read_axis, rank) == rank - 2)
    dims[rank - 2] = std::min(dims[rank - 2], *nms.read_count);
  return dims;
}

// MXNet takes a box that starts with a negative number for padding, and leaves it as it is.
void convert(float* box, BoxFormat to) {
  if (box[0] < 0) return;
  if (to == BoxFormat::corner) return read_box(box, 1, BoxFormat::center).store(box);
  Box{(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]}.store(box);
}

// One image's rows.
struct Table {
  const float* data;
  i64 rows, cols, row_stride, col_stride;

  const float* at(i64 row, i64 col) const { return data + row * row_stride + col * col_stride; }
};

void select(const BoxNms& nms, const Table& table, TopScores& top) {
  float floor = nms.least_score;
  const float* scores = table.at(0, nms.score_column);
  for (i64 row = 0; row < table.rows; ++row) {
    const float score = scores[row * table.row_stride];
    if (!(score > floor)) continue;
    if (nms.class_column && *table.at(row, *nms.class_column) == static_cast<float>(nms.background))
      continue;
    top.offer(score, row);
    floor = std::max(floor, top.floor());
  }
}

Tensor build_nms(const Step& step, Builder& builder) {
  const BoxNms nms = step.as<BoxNms>();
  const Tensor input = builder.strided(step.input(0)),
               result = builder.dense_result(plain_order(input.rank()));
  const i64 axis = input.rank() - 2, rows = input.dims[axis], cols = input.dims.back(),
            wanted = std::min(rows, nms.candidates.value_or(rows)), room = result.dims[axis],
            most = std::min(wanted, room), selection_bytes = TopScores::bytes(wanted, rows);
  const Dims images = part(input.dims, 0, axis);
  const double each = 1.0 * rows + 0.2 * room * cols + Survivors::cost(wanted, most);
  builder.emit(
      Operation("box_nms")
          .tasks(elements(images))
          .cost(each * elements(images))
          .scratch(selection_bytes + Survivors::bytes(most))
          .reads(input)
          .writes(result),
      [=](const Frame& frame, Range mine) {
        for (i64 image = mine.begin; image < mine.end; ++image) {
          const Table table{frame.read(input) + offset_of(image, images, input.strides), rows, cols,
                            input.strides[axis], input.strides.back()};
          TopScores top(frame.scratch<char>(), wanted, rows);
          select(nms, table, top);
          Survivors survivors(frame.scratch<char>() + selection_bytes, nms.overlap);
          float *to = frame.write(result) + image * room * cols, *const end = to + room * cols;
          for (i64 rank = 0, count = top.sort(); rank < count && to < end; ++rank) {
            const i64 row = top[rank].index;
            const bool by_class = nms.class_column && !nms.across_classes;
            if (!survivors.admit(
                    read_box(table.at(row, nms.box_column), table.col_stride, nms.in_format),
                    by_class ? truncated(*table.at(row, *nms.class_column)) : 0))
              continue;
            for (i64 col = 0; col < cols; ++col) to[col] = *table.at(row, col);
            if (nms.in_format != nms.out_format) convert(to + nms.box_column, nms.out_format);
            to += cols;
          }
          std::fill(to, end, -1.f);
        }
      });
  return result;
}

const Declared<BoxNms> kBoxNms("box_nms", unfused("data"), nms_shape, build_nms);

}  // namespace

void TopScores::drop_surplus() {
  if (size_ <= wanted_) return;
  std::nth_element(entries_, entries_ + wanted_ - 1, entries_ + size_, kIsBetter);
  size_ = wanted_;
  floor_ = entries_[size_ - 1].score;
}

i64 TopScores::sort() {
  drop_surplus();
  std::sort(entries_, entries_ + size_, kIsBetter);
  return size_;
}

bool Survivors::admit(const SizedBox& box, std::int32_t label) {
  const auto all = [](float value) { return Floats{value, value, value, value}; };
  const Floats left = all(box.left), top = all(box.top), right = all(box.right),
               bottom = all(box.bottom);
  const auto none = [](Ints lanes) {
    using Halves = i64 __attribute__((vector_size(sizeof(Ints))));
    return (((Halves)lanes)[0] | ((Halves)lanes)[1]) == 0;
  };
  for (const Four *four = groups_, *end = four + divide_up(size_, kLanes); four < end; ++four) {
    const Floats shared = shared_length(four->left, four->right, left, right, margin_) *
                          shared_length(four->top, four->bottom, top, bottom, margin_);
    if (!none((shared / (four->area + box.area - shared) > threshold_) & (four->label == label)))
      return false;
  }
  Four& four = groups_[size_ / kLanes];
  const i64 lane = size_++ % kLanes;
  // A lane that is not in use has an area of NaN, and so suppresses nothing.
  if (lane == 0) four = Four{}, four.area = all(std::numeric_limits<float>::quiet_NaN());
  four.left[lane] = box.left;
  four.top[lane] = box.top;
  four.right[lane] = box.right;
  four.bottom[lane] = box.bottom;
  four.area[lane] = box.area;
  four.label[lane] = label;
  return true;
}

}  // namespace sx
