// Steps that make, move and compare boxes, and decide nothing.
#include "steps/detection/boxes.h"

#include <cmath>

namespace sx {
namespace {

struct BoxDecode {
  BoxFormat format;  // of the anchors
  std::vector<float> scales;
  std::optional<float> limit;

  void declare(Fields& field) {
    field("format", format, box_formats());
    field("scales", scales);
    field("limit", limit);
  }

  Box moved(const float* anchor, const float* by) const {
    float x = anchor[0], y = anchor[1], width = anchor[2], height = anchor[3];
    if (format == BoxFormat::corner) {
      width -= x, height -= y;
      x += width / 2, y += height / 2;
    }
    const auto factor = [&](float power) {
      return std::exp(limit && !(power < *limit) ? *limit : power);
    };
    return Box::around(by[0] * scales[0] * width + x, by[1] * scales[1] * height + y,
                       factor(by[2] * scales[2]) * width / 2,
                       factor(by[3] * scales[3]) * height / 2);
  }
};

Dims decode_shape(const Step& step, const Inputs& inputs) {
  const Dims& dims = inputs[0];
  require(step.as<BoxDecode>().scales.size() == 4, "it needs four scales");
  require(dims.size() == 3 && dims[2] == 4 && elements(inputs[1]) == 4 * dims[1], "the offsets ",
          dims, " do not fit the anchors ", inputs[1]);
  return dims;
}

Tensor build_decode(const Step& step, Builder& builder) {
  const BoxDecode decode = step.as<BoxDecode>();
  const Tensor offsets = plain_input(builder, step, 0), anchors = plain_input(builder, step, 1),
               result = builder.dense_result(plain_order(3));
  const i64 each = offsets.dims[1], count = offsets.dims[0] * each;
  builder.emit(
      Operation("box_decode").tasks(count).cost(8.0 * count).reads(offsets, anchors).writes(result),
      [=](const Frame& frame, Range mine) {
        const float *by = frame.read(offsets), *from = frame.read(anchors);
        float* to = frame.write(result);
        for (i64 i = mine.begin, anchor = i % each; i < mine.end; ++i) {
          decode.moved(from + 4 * anchor, by + 4 * i).store(to + 4 * i);
          if (++anchor == each) anchor = 0;
        }
      });
  return result;
}

struct BoxIou {
  BoxFormat format;

  void declare(Fields& field) { field("format", format, box_formats()); }
};

Dims iou_shape(const Step&, const Inputs& inputs) {
  Dims dims;
  for (size_t side : {0, 1}) {
    const Dims& own = inputs[side];
    require(own.size() >= 2 && own.back() == 4, "the input ", own, " is not a list of boxes");
    dims.insert(dims.end(), own.begin(), own.end() - 1);
  }
  return dims;
}

Tensor build_iou(const Step& step, Builder& builder) {
  const BoxFormat format = step.as<BoxIou>().format;
  const Tensor first = plain_input(builder, step, 0), second = plain_input(builder, step, 1),
               result = builder.dense_result(plain_order(first.rank() + second.rank() - 2));
  const i64 cols = elements(second.dims) / 4, count = elements(result.dims);
  builder.emit(
      Operation("box_iou").tasks(count).cost(2.0 * count).reads(first, second).writes(result),
      [=](const Frame& frame, Range mine) {
        const float *rows = frame.read(first), *others = frame.read(second);
        for (i64 row = mine.begin / cols; row * cols < mine.end; ++row) {
          const SizedBox a = read_box(rows + 4 * row, format);
          float* to = frame.write(result) + row * cols;
          const i64 end = std::min(cols, mine.end - row * cols);
          for (i64 col = std::max<i64>(0, mine.begin - row * cols); col < end; ++col) {
            const SizedBox b = read_box(others + 4 * col, format);
            // MXNet's two formats differ in whose NaN is passed over.
            const Box &x = format == BoxFormat::corner ? b : a,
                      &y = format == BoxFormat::corner ? a : b;
            const float shared = shared_length(x.left, x.right, y.left, y.right) *
                                 shared_length(x.top, x.bottom, y.top, y.bottom);
            to[col] = shared <= 0 ? 0 : shared / (a.area + b.area - shared);
          }
        }
      });
  return result;
}

struct PriorBoxes {
  std::vector<float> sizes, ratios, steps, offsets;
  bool clip;

  void declare(Fields& field) {
    field("sizes", sizes);
    field("ratios", ratios);
    field("steps", steps);
    field("offsets", offsets);
    field("clip", clip);
  }

  // Each size at the first ratio, then each other ratio at the first size.
  size_t shapes() const { return sizes.size() + ratios.size() - 1; }

  void write(i64 rows, i64 cols, float* to) const {
    const float height = static_cast<float>(rows), width = static_cast<float>(cols);
    const float step_y = steps.empty() ? 1 / height : steps[0],
                step_x = steps.empty() ? 1 / width : steps[1];
    for (size_t shape = 0; shape < shapes(); ++shape) {
      const bool by_size = shape < sizes.size();
      const float size = sizes[by_size ? shape : 0],
                  root = std::sqrt(ratios[by_size ? 0 : shape + 1 - sizes.size()]);
      for (i64 pixel = 0; pixel < rows * cols; ++pixel) {
        Box::around((static_cast<float>(pixel % cols) + offsets[1]) * step_x,
                    (static_cast<float>(pixel / cols) + offsets[0]) * step_y,
                    size * height / width * root / 2, size / root / 2)
            .store(to + 4 * (pixel * shapes() + shape));
      }
    }
    for (size_t i = 0; clip && i < 4 * rows * cols * shapes(); ++i)
      to[i] = std::clamp(to[i], 0.f, 1.f);
  }
};

Dims prior_shape(const Step& step, const Inputs& inputs) {
  const PriorBoxes& prior = step.as<PriorBoxes>();
  require(!prior.sizes.empty() && !prior.ratios.empty() && prior.offsets.size() == 2 &&
              (prior.steps.empty() || prior.steps.size() == 2),
          "it needs sizes, ratios, two offsets, and two steps or none");
  require(inputs[0].size() >= 4, "the input ", inputs[0], " is not a batch of images");
  return {1, elements({inputs[0][2], inputs[0][3], static_cast<i64>(prior.shapes())}), 4};
}

// They follow from the input's shape, so no call computes them.
Tensor build_prior(const Step& step, Builder& builder) {
  const Dims &dims = builder.dims(step.value), image = part(builder.dims(step.input(0)), 2, 4);
  const Place boxes =
      builder.packed(text("priors ", step.value, ' ', image), elements(dims),
                     [&](float* to) { step.as<PriorBoxes>().write(image[0], image[1], to); });
  return dense_tensor(boxes, dims, plain_order(3));
}

const Declared<BoxDecode> kBoxDecode("box_decode", unfused("offsets anchors"), decode_shape,
                                     build_decode);
const Declared<BoxIou> kBoxIou("box_iou", unfused("first second"), iou_shape, build_iou);
const Declared<PriorBoxes> kPriorBoxes("prior_boxes", unfused("like:any:empty"), prior_shape,
                                       build_prior);

}  // namespace
}  // namespace sx
