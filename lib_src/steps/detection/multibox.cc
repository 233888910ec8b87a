// SSD's head in one step: each anchor's best class, its box, and suppression.
#include <cmath>

#include "steps/detection/suppression.h"

namespace sx {
namespace {

constexpr i64 kColumns = 6;  // class, score, box

struct MultiboxDetect {
  float least_score;
  std::vector<float> scales;
  std::optional<float> overlap;
  std::optional<i64> candidates;
  bool clip, across_classes;

  void declare(Fields& field) {
    field("least_score", least_score);
    field("scales", scales);
    field("overlap", overlap);
    field("candidates", candidates, 1);
    field("clip", clip);
    field("across_classes", across_classes);
  }

  void decode(const float* anchor, const float* by, float* to) const {
    const float width = anchor[2] - anchor[0], height = anchor[3] - anchor[1];
    Box::around(by[0] * scales[0] * width + (anchor[0] + anchor[2]) / 2,
                by[1] * scales[1] * height + (anchor[1] + anchor[3]) / 2,
                std::exp(by[2] * scales[2]) * width / 2, std::exp(by[3] * scales[3]) * height / 2)
        .store(to);
    for (int i = 0; clip && i < 4; ++i) to[i] = std::max(0.f, std::min(1.f, to[i]));
  }
};

Dims detect_shape(const Step& step, const Inputs& inputs) {
  const Dims& scores = inputs[0];
  require(step.as<MultiboxDetect>().scales.size() == 4, "it needs four scales");
  require(scores.size() == 3 && inputs[1] == Dims{scores[0], 4 * scores[2]} &&
              inputs[2] == Dims{1, scores[2], 4},
          "the scores ", scores, ", offsets ", inputs[1], " and anchors ", inputs[2],
          " do not fit each other");
  return {scores[0], scores[2], kColumns};
}

// A row for each anchor. Where no class but the background scores enough, only the -1 is written.
Tensor classify(const Step& step, Builder& builder) {
  const MultiboxDetect detect = step.as<MultiboxDetect>();
  const Tensor scores = builder.strided(step.input(0)), offsets = plain_input(builder, step, 1),
               anchors = plain_input(builder, step, 2),
               table = builder.fresh(builder.dims(step.value), plain_order(3));
  const i64 classes = scores.dims[1], each = scores.dims[2], count = scores.dims[0] * each;
  builder.emit(Operation("multibox decode")
                   .tasks(count)
                   .cost((10.0 + classes) * count)
                   .reads(scores, offsets, anchors)
                   .writes(table),
               [=](const Frame& frame, Range mine) {
                 const float *all = frame.read(scores), *by = frame.read(offsets),
                             *from = frame.read(anchors);
                 float* to = frame.write(table) + mine.begin * kColumns;
                 const i64 stride = scores.strides[1];
                 for (i64 i = mine.begin; i < mine.end; ++i, to += kColumns) {
                   const float* own =
                       all + i / each * scores.strides[0] + i % each * scores.strides[2];
                   float best = -1;
                   i64 label = 0;
                   for (i64 other = 1; other < classes; ++other) {
                     const float score = own[other * stride];
                     label += (other - label) & -i64{score > best};  // a branch would often miss
                     best = std::max(best, score);
                   }
                   to[0] = best < detect.least_score ? -1 : static_cast<float>(label - 1);
                   to[1] = best;
                   if (to[0] >= 0) detect.decode(from + i % each * 4, by + i * 4, to + 2);
                 }
               });
  return table;
}

// As in MXNet, rows that lose stay where they are with a class of -1: the suppressed ones among the
// sorted candidates, and after those whatever the unsorted list had there.
Tensor build_detect(const Step& step, Builder& builder) {
  const MultiboxDetect detect = step.as<MultiboxDetect>();
  const Tensor table = classify(step, builder), result = builder.dense_result(plain_order(3));
  const i64 images = table.dims[0], rows = table.dims[1],
            wanted = std::min(rows, detect.candidates.value_or(rows)),
            selection_bytes = TopScores::bytes(wanted, rows);
  builder.emit(Operation("multibox suppress")
                   .tasks(images)
                   .cost(images * (3.0 * rows + Survivors::cost(wanted, wanted)))
                   .scratch(selection_bytes + Survivors::bytes(wanted))
                   .reads(table)
                   .writes(result),
               [=](const Frame& frame, Range mine) {
                 for (i64 image = mine.begin; image < mine.end; ++image) {
                   const float* from = frame.read(table) + image * rows * kColumns;
                   float *const first = frame.write(result) + image * rows * kColumns, *to = first;
                   TopScores top(frame.scratch<char>(), wanted, rows);
                   for (i64 row = 0; row < rows; ++row) {
                     const float* own = from + row * kColumns;
                     if (own[0] < 0) continue;
                     std::copy_n(own, kColumns, to);
                     if (detect.overlap) to[0] = -1, top.offer(own[1], row);
                     to += kColumns;
                   }
                   std::fill(to, first + rows * kColumns, -1.f);
                   if (!detect.overlap) continue;
                   // Here an overlap that equals the threshold suppresses too.
                   Survivors survivors(frame.scratch<char>() + selection_bytes,
                                       std::nextafter(*detect.overlap, -1.f));
                   to = first;
                   for (i64 rank = 0, count = top.sort(); rank < count; ++rank, to += kColumns) {
                     std::copy_n(from + top[rank].index * kColumns, kColumns, to);
                     if (!survivors.admit(read_box(to + 2, BoxFormat::corner),
                                          detect.across_classes ? 0 : truncated(to[0])))
                       to[0] = -1;
                   }
                 }
               });
  return result;
}

const Declared<MultiboxDetect> kDetect("multibox_detect", unfused("scores offsets anchors"),
                                       detect_shape, build_detect);

}  // namespace
}  // namespace sx
