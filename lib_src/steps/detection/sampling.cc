// Reads images between their pixels, at places that another tensor gives.
#include "platform/cpu.h"
#include "steps/detection/boxes.h"

namespace sx {
namespace {

constexpr i64 kMaxWindow = 1 << 20;

// What lies between the outermost pixels and the zeros round them.
enum class Border { fade, step };

// One channels-last image, and the four pixels round a point in it.
class Sampler {
 public:
  Sampler(const Tensor& images, const float* first, const float* zeros, Border border)
      : height_(images.dims[2]),
        width_(images.dims[3]),
        row_stride_(images.strides[2]),
        col_stride_(images.strides[3]),
        first_(first),
        zeros_(zeros),
        border_(border) {}

  void move_to(float y, float x, float factor = 1) {
    const Pair rows = neighbours(y, height_), cols = neighbours(x, width_);
    for (int i = 0; i < 4; ++i) {
      const i64 row = rows.index[i / 2], col = cols.index[i % 2];
      pixels_[i] = row < 0 || col < 0 ? zeros_ : first_ + row * row_stride_ + col * col_stride_;
      weights_[i] = rows.weight[i / 2] * cols.weight[i % 2] * factor;
    }
  }

  void read(i64 channel, i64 count, float* to) const {
    const float* from[4];
    for (int i = 0; i < 4; ++i) from[i] = pixels_[i] + channel;
    blend_(from, weights_, to, count);
  }

 private:
  struct Pair {
    i64 index[2];  // -1 outside the image
    float weight[2];
  };

  Pair neighbours(float at, i64 length) const {
    const bool fades = border_ == Border::fade;
    if (!((fades ? at > -1 : at >= 0) && at < static_cast<float>(length))) return {{-1, -1}, {}};
    const i64 low = at < 0 ? -1 : std::min(static_cast<i64>(at), length - 1);
    const float beyond = low + 1 < length || fades ? at - static_cast<float>(low) : 0;
    return {{low, low + 1 < length ? low + 1 : -1}, {1 - beyond, beyond}};
  }

  i64 height_, width_, row_stride_, col_stride_;
  const float *first_, *zeros_, *pixels_[4] = {};
  float weights_[4] = {};
  Border border_;
  decltype(kernels::Table::blend) blend_ = cpu_kernels().blend;
};

const float* pixel_of(const Frame& frame, const Tensor& tensor, i64 image, i64 y, i64 x) {
  return frame.read(tensor) + image * tensor.strides[0] + y * tensor.strides[2] +
         x * tensor.strides[3];
}

// What a deformable convolution's filter sees at each position, as channels in the order (group,
// tap, channel of the group). A 1x1 convolution does the rest.
struct DeformedPatches {
  i64 groups, offset_groups;
  Dims kernel, stride, dilation, pad;

  void declare(Fields& field) {
    field("groups", groups, 1, kMaxWindow);
    field("offset_groups", offset_groups, 1, kMaxWindow);
    field("kernel", kernel, 1, kMaxWindow);
    field("stride", stride, 1, kMaxWindow);
    field("dilation", dilation, 1, kMaxWindow);
    field("pad", pad, 0, kMaxWindow);
  }

  float tap_at(int axis, i64 output, i64 tap) const {
    return static_cast<float>(output * stride[axis] - pad[axis] + tap * dilation[axis]);
  }
};

Dims patches_shape(const Step& step, const Inputs& inputs) {
  const DeformedPatches& patches = step.as<DeformedPatches>();
  const Dims& data = inputs[0];
  for (const Dims* sizes : {&patches.kernel, &patches.stride, &patches.dilation, &patches.pad})
    require(sizes->size() == 2, "its window does not have two axes");
  require(data.size() == 4 && data[1] % patches.groups == 0 && data[1] % patches.offset_groups == 0,
          "the input ", data, " does not fit ", patches.groups, " groups and ",
          patches.offset_groups, " groups of offsets");
  const i64 taps = elements(patches.kernel);
  Dims dims = {data[0], elements({patches.offset_groups, taps})};
  for (int axis : {0, 1}) {
    const i64 room = data[2 + axis] + 2 * patches.pad[axis] -
                     (patches.kernel[axis] - 1) * patches.dilation[axis] - 1;
    require(room >= 0, "the kernel is larger than the input ", data);
    dims.push_back(room / patches.stride[axis] + 1);
  }
  if (step.has(2)) require(inputs[2] == dims, "the mask is ", inputs[2], ", not ", dims);
  dims[1] *= 2;
  require(inputs[1] == dims, "the offsets are ", inputs[1], ", not ", dims);
  dims[1] = elements({data[1], taps});
  return dims;
}

Tensor build_patches(const Step& step, Builder& builder) {
  const DeformedPatches patches = step.as<DeformedPatches>();
  const bool masked = step.has(2);
  const Tensor input = builder.rows(step.input(0), channels_last(4)),
               offsets = builder.strided(step.input(1)),
               mask = masked ? builder.strided(step.input(2)) : offsets,
               result = builder.result(channels_last(4));
  const i64 channels = input.dims[1], height = result.dims[2], width = result.dims[3],
            taps = elements(patches.kernel), pixels = input.dims[0] * height * width,
            stride = *row_stride(result, channels_last(4));
  const Place zeros = builder.packed("zeros", channels, [](float*) {});

  // Channels that share both their group and their offsets.
  struct Run {
    i64 begin, count, offset_group, target;
  };
  const i64 per_group = channels / patches.groups, per_offset = channels / patches.offset_groups;
  std::vector<Run> runs;
  for (i64 begin = 0; begin < channels; begin += runs.back().count) {
    runs.push_back({begin, std::min(per_group - begin % per_group, per_offset - begin % per_offset),
                    begin / per_offset, begin / per_group * per_group * taps + begin % per_group});
  }
  builder.emit(
      Operation("deformed patches")
          .tasks(pixels)
          .cost((15.0 * runs.size() + 0.25 * channels) * pixels * taps)
          .reads(input, offsets, mask, zeros)
          .writes(result),
      [=](const Frame& frame, Range mine) {
        const i64 next = offsets.strides[1];
        for (i64 pixel = mine.begin; pixel < mine.end; ++pixel) {
          const i64 image = pixel / width / height, y = pixel / width % height, x = pixel % width;
          // The two versions of the operator also differ at the border.
          Sampler sampler(input, pixel_of(frame, input, image, 0, 0), frame.read(zeros),
                          masked ? Border::fade : Border::step);
          const float *by = pixel_of(frame, offsets, image, y, x),
                      *factors = pixel_of(frame, mask, image, y, x);
          for (const Run& run : runs) {
            float* to = frame.write(result) + pixel * stride + run.target;
            for (i64 row = 0, tap = run.offset_group * taps; row < patches.kernel[0]; ++row) {
              for (i64 col = 0; col < patches.kernel[1]; ++col, ++tap, to += per_group) {
                sampler.move_to(patches.tap_at(0, y, row) + by[2 * tap * next],
                                patches.tap_at(1, x, col) + by[(2 * tap + 1) * next],
                                masked ? factors[tap * mask.strides[1]] : 1);
                sampler.read(run.begin, run.count, to);
              }
            }
          }
        }
      });
  return result;
}

// A grid holds x and y for each pixel of the result. -1 and 1 are the outermost pixels' centres.
Dims sample_shape(const Step&, const Inputs& inputs) {
  const Dims &data = inputs[0], &grid = inputs[1];
  require(data.size() == 4 && grid.size() == 4 && grid[0] == data[0] && grid[1] == 2, "the grid ",
          grid, " does not fit the input ", data);
  return {data[0], data[1], grid[2], grid[3]};
}

Tensor build_sample(const Step& step, Builder& builder) {
  const Tensor input = builder.rows(step.input(0), channels_last(4)),
               grid = builder.strided(step.input(1)), result = builder.result(channels_last(4));
  const i64 channels = input.dims[1], height = grid.dims[2], width = grid.dims[3],
            stride = *row_stride(result, channels_last(4));
  const Place zeros = builder.packed("zeros", channels, [](float*) {});
  builder.emit(Operation("grid sample")
                   .tasks(grid.dims[0] * height)
                   .cost((15 + 0.25 * channels) * grid.dims[0] * height * width)
                   .reads(input, grid, zeros)
                   .writes(result),
               [=](const Frame& frame, Range mine) {
                 const float last_row = static_cast<float>(input.dims[2] - 1),
                             last_col = static_cast<float>(input.dims[3] - 1);
                 for (i64 line = mine.begin; line < mine.end; ++line) {
                   Sampler sampler(input, pixel_of(frame, input, line / height, 0, 0),
                                   frame.read(zeros), Border::fade);
                   const float* at = pixel_of(frame, grid, line / height, line % height, 0);
                   float* to = frame.write(result) + line * width * stride;
                   for (i64 x = 0; x < width; ++x, at += grid.strides[3], to += stride) {
                     const float down = (at[grid.strides[1]] + 1) * last_row / 2,
                                 right = (at[0] + 1) * last_col / 2;
                     // A place that is not finite gives NaN, as in MXNet.
                     sampler.move_to(down, right, 1 + (down - down) + (right - right));
                     sampler.read(0, channels, to);
                   }
                 }
               });
  return result;
}

// From affine matrices where it has a size, else from a flow in pixels.
struct MakeGrid {
  Dims size;

  void declare(Fields& field) { field("size", size, 1); }
};

Dims grid_shape(const Step& step, const Inputs& inputs) {
  const Dims &size = step.as<MakeGrid>().size, &data = inputs[0];
  if (size.empty()) {
    require(data.size() == 4 && data[1] == 2, "the input ", data, " is not a batch of flows");
    return data;
  }
  require(size.size() == 2 && data.size() == 2 && data[1] == 6, "the input ", data,
          " is not a batch of affine matrices for the size ", size);
  return {data[0], 2, size[0], size[1]};
}

Tensor build_grid(const Step& step, Builder& builder) {
  const bool affine = !step.as<MakeGrid>().size.empty();
  const Tensor input = plain_input(builder, step, 0), result = builder.dense_result(plain_order(4));
  const i64 height = result.dims[2], width = result.dims[3];
  const Place columns = builder.packed("columns", width, [&](float* to) {
    for (i64 x = 0; x < width; ++x) to[x] = static_cast<float>(x);
  });
  builder.emit(
      Operation("grid").tasks(result.dims[0] * 2 * height).reads(input, columns).writes(result),
      [=](const Frame& frame, Range mine) {
        const float half_height = static_cast<float>(height - 1) / 2,
                    half_width = static_cast<float>(width - 1) / 2, *xs = frame.read(columns);
        for (i64 line = mine.begin; line < mine.end; ++line) {
          const i64 plane = line / height;
          const float y = static_cast<float>(line % height);
          float* to = frame.write(result) + line * width;
          if (affine) {
            const float* matrix = frame.read(input) + 3 * plane;
            const float slope = matrix[0], rest = matrix[1] * (y / half_height - 1) + matrix[2];
#pragma omp simd
            for (i64 x = 0; x < width; ++x) to[x] = slope * (xs[x] / half_width - 1) + rest;
            continue;
          }
          const float* flow = frame.read(input) + line * width;
          const bool down = plane % 2;
          const float along = down ? 0 : 1, start = down ? y : 0,
                      half = down ? half_height : half_width;
#pragma omp simd
          for (i64 x = 0; x < width; ++x) to[x] = (flow[x] + (along * xs[x] + start)) / half - 1;
        }
      });
  return result;
}

const Declared<DeformedPatches> kPatches("deformed_patches", unfused("data offsets mask?"),
                                         patches_shape, build_patches);
const Declared<> kGridSample("grid_sample", unfused("data grid"), sample_shape, build_sample);
const Declared<MakeGrid> kMakeGrid("make_grid", unfused("data"), grid_shape, build_grid);

}  // namespace
}  // namespace sx
