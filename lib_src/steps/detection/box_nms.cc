// Non-maximum suppression of a table of boxes.
#include "steps/detection/table.h"

namespace sx {
namespace {

struct BoxNms : TableParts {
  float overlap, least_score;
  i64 box_column, score_column, background;
  BoxFormat in_format, out_format;
  std::optional<i64> class_column, candidates;
  bool across_classes;
  std::optional<i64> read_axis, read_count;

  void declare(Fields& field) {
    TableParts::declare(field);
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
  Dims dims = nms.shape(inputs);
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
  if (to == BoxFormat::corner) return read_box(box, BoxFormat::center).store(box);
  Box{(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]}.store(box);
}

Tensor build_nms(const Step& step, Builder& builder) {
  const BoxNms nms = step.as<BoxNms>();
  const BoxTable table(builder, step, nms, nms.score_column);
  const Dims& dims = builder.dims(step.value);
  const Tensor result = builder.dense_result(plain_order(static_cast<i64>(dims.size())));
  const i64 rows = table.rows, cols = dims.back(), room = dims[dims.size() - 2],
            images = elements(dims) / (room * cols),
            wanted = std::min(rows, nms.candidates.value_or(rows)), most = std::min(wanted, room),
            selection_bytes = TopScores::bytes(wanted, rows);
  const double each = 1.0 * rows + 0.2 * room * cols + Survivors::cost(wanted, most);
  builder.emit(Operation("box_nms")
                   .tasks(images)
                   .cost(each * images)
                   .scratch(selection_bytes + Survivors::bytes(most))
                   .reads(table)
                   .writes(result),
               [=](const Frame& frame, Range mine) {
                 const bool by_class = nms.class_column && !nms.across_classes;
                 for (i64 image = mine.begin; image < mine.end; ++image) {
                   TopScores top(frame.scratch<char>(), wanted, rows);
                   table.select(frame, image, nms.least_score, nms.class_column,
                                static_cast<float>(nms.background), top);
                   Survivors survivors(frame.scratch<char>() + selection_bytes, nms.overlap);
                   float *to = frame.write(result) + image * room * cols, *const end =
                                                                              to + room * cols;
                   for (i64 rank = 0, count = top.sort(); rank < count && to < end; ++rank) {
                     table.copy_row(frame, image, top[rank].index, to);
                     if (!survivors.admit(read_box(to + nms.box_column, nms.in_format),
                                          by_class ? truncated(to[*nms.class_column]) : 0))
                       continue;
                     if (nms.in_format != nms.out_format)
                       convert(to + nms.box_column, nms.out_format);
                     to += cols;
                   }
                   std::fill(to, end, -1.f);
                 }
               });
  return result;
}

const Declared<BoxNms> kBoxNms("box_nms", unfused("data:empty..."), nms_shape, build_nms);

}  // namespace
}  // namespace sx
