// A region proposal network's head in one step. Corners are a box's first and last pixel.
#include <cmath>

#include "steps/detection/suppression.h"

namespace sx {
namespace {

constexpr i64 kColumns = 5;  // box and score; in the result, image and box

struct Propose {
  i64 count, stride, least_size;
  float overlap;
  std::vector<float> scales, ratios;
  std::optional<i64> candidates;
  bool moves_corners, one_image;

  void declare(Fields& field) {
    field("count", count, 1);
    field("stride", stride, 1);
    field("least_size", least_size);
    field("overlap", overlap);
    field("scales", scales);
    field("ratios", ratios);
    field("candidates", candidates, 1);
    field("moves_corners", moves_corners);
    field("one_image", one_image);
  }

  // Those of the first pixel.
  std::vector<Box> anchors() const {
    const float side = static_cast<float>(stride), centre = (side - 1) / 2;
    std::vector<Box> boxes;
    for (float ratio : ratios) {
      for (float scale : scales) {
        const float width = std::floor(std::sqrt(std::floor(side * side / ratio)) + 0.5f) * scale,
                    height = std::floor(width / scale * ratio + 0.5f) * scale;
        boxes.push_back(Box::around(centre, centre, (width - 1) / 2, (height - 1) / 2));
      }
    }
    return boxes;
  }

  // Moves an anchor's two edges along one axis, within the image. The doubles are MXNet's.
  void move(float& low, float& high, float first, float second, float size) const {
    if (moves_corners) {
      low += first, high += second;
    } else {
      const float length = high - low + 1,
                  centre = first * length + static_cast<float>(low + (length - 1.0) / 2);
      const double half = (std::exp(second) * length - 1.0) / 2;
      low = static_cast<float>(centre - half), high = static_cast<float>(centre + half);
    }
    for (float* edge : {&low, &high}) *edge = std::max(std::min(*edge, size - 1), 0.f);
  }
};

std::vector<Dims> propose_shapes(const Step& step, const Inputs& inputs) {
  const Propose& propose = step.as<Propose>();
  const i64 anchors = static_cast<i64>(propose.scales.size() * propose.ratios.size());
  const Dims& scores = inputs[0];
  require(scores.size() == 4 && scores[1] == 2 * anchors &&
              inputs[1] == Dims{scores[0], 4 * anchors, scores[2], scores[3]} &&
              inputs[2] == Dims{scores[0], 3},
          "the scores ", scores, ", offsets ", inputs[1], " and image sizes ", inputs[2],
          " do not fit ", anchors, " anchors");
  require(!propose.one_image || scores[0] == 1, "Proposal takes one image, not ", scores[0]);
  const i64 rows = elements({scores[0], propose.count});
  return {{rows, kColumns}, {rows, 1}};
}

// A row for each anchor of each pixel. One that is too small, or lies in the padding, scores -1.
Tensor decode(const Step& step, Builder& builder) {
  const Propose propose = step.as<Propose>();
  const std::vector<Box> anchors = propose.anchors();
  const Tensor scores = builder.strided(step.input(0)), offsets = builder.strided(step.input(1)),
               sizes = plain_input(builder, step, 2);
  const i64 images = scores.dims[0], shapes = scores.dims[1] / 2, height = scores.dims[2],
            width = scores.dims[3];
  const Tensor table = builder.fresh({images, height * width * shapes, kColumns}, plain_order(3));
  builder.emit(
      Operation("proposal decode")
          .tasks(images * height)
          .cost(4.0 * elements(table.dims))
          .reads(scores, offsets, sizes)
          .writes(table),
      [=](const Frame& frame, Range mine) {
        float* to = frame.write(table) + mine.begin * width * shapes * kColumns;
        for (i64 line = mine.begin; line < mine.end; ++line) {
          const i64 image = line / height, y = line % height, next = offsets.strides[1];
          const float* size = frame.read(sizes) + 3 * image;  // height, width, scale
          const float stride = static_cast<float>(propose.stride),
                      least = static_cast<float>(propose.least_size) * size[2];
          const i64 rows = truncated(size[0] / stride), cols = truncated(size[1] / stride);
          require(rows <= height && cols <= width, "a proposal's image of ", size[0], " by ",
                  size[1], " pixels is larger than its scores cover");
          const auto start = [&](const Tensor& tensor, i64 x) {
            return frame.read(tensor) + image * tensor.strides[0] + y * tensor.strides[2] +
                   x * tensor.strides[3];
          };
          for (i64 x = 0; x < width; ++x) {
            const float *by = start(offsets, x), *own = start(scores, x);
            const float right = static_cast<float>(x * propose.stride),
                        down = static_cast<float>(y * propose.stride);
            for (i64 shape = 0; shape < shapes; ++shape, by += 4 * next, to += kColumns) {
              const Box& anchor = anchors[shape];
              Box box{anchor.left + right, anchor.top + down, anchor.right + right,
                      anchor.bottom + down};
              propose.move(box.left, box.right, by[0], by[2 * next], size[1]);
              propose.move(box.top, box.bottom, by[next], by[3 * next], size[0]);
              const bool small =
                  box.right - box.left + 1 < least || box.bottom - box.top + 1 < least;
              const float more = small ? least / 2 : 0;
              Box{box.left - more, box.top - more, box.right + more, box.bottom + more}.store(to);
              to[4] =
                  small || y >= rows || x >= cols ? -1 : own[(shapes + shape) * scores.strides[1]];
            }
          }
        }
      });
  return table;
}

std::vector<Tensor> build_propose(const Step& step, Builder& builder) {
  const Propose& propose = step.as<Propose>();
  const Tensor table = decode(step, builder),
               boxes = builder.fresh(builder.dims(step.value), plain_order(2)),
               scores = builder.fresh(builder.dims(step.value + 1), plain_order(2));
  const i64 images = table.dims[0], rows = table.dims[1], count = propose.count,
            wanted = std::min(rows, propose.candidates.value_or(rows)),
            most = std::min(wanted, count), selection_bytes = TopScores::bytes(wanted, rows);
  builder.emit(
      Operation("proposal suppress")
          .tasks(images)
          .cost(images * (1.0 * rows + Survivors::cost(wanted, most)))
          .scratch(selection_bytes + Survivors::bytes(most))
          .reads(table)
          .writes(boxes)
          .writes(scores),
      [=, overlap = propose.overlap](const Frame& frame, Range mine) {
        for (i64 image = mine.begin; image < mine.end; ++image) {
          const float* from = frame.read(table) + image * rows * kColumns;
          float *to = frame.write(boxes) + image * count * kColumns,
                *score = frame.write(scores) + image * count;
          TopScores top(frame.scratch<char>(), wanted, rows);
          for (i64 row = 0; row < rows; ++row) {
            const float own = from[row * kColumns + 4];
            top.offer(std::isnan(own) ? -std::numeric_limits<float>::infinity() : own, row);
          }
          Survivors survivors(frame.scratch<char>() + selection_bytes, overlap, 1);
          for (i64 rank = 0, end = top.sort(); rank < end && survivors.size() < most; ++rank) {
            const float* own = from + top[rank].index * kColumns;
            const Box box{own[0], own[1], own[2], own[3]};
            const i64 row = survivors.size();
            if (!survivors.admit({box, (box.right - box.left + 1) * (box.bottom - box.top + 1)}))
              continue;
            to[row * kColumns] = static_cast<float>(image);
            box.store(to + row * kColumns + 1);
            score[row] = own[4];
          }
          // Too few survivors are repeated.
          for (i64 row = survivors.size(), earlier = 0; row < count; ++row, ++earlier) {
            std::copy_n(to + earlier * kColumns, kColumns, to + row * kColumns);
            score[row] = score[earlier];
          }
        }
      });
  return {boxes, scores};
}

const Declared<Propose> kPropose("propose", unfused("scores offsets sizes"), propose_shapes,
                                 build_propose);

}  // namespace
}  // namespace sx
