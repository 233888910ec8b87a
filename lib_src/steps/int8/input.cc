// What an int8 layer's products read: padded bytes, or rows of floats that become bytes.
#include <cstring>

#include "steps/int8/layer.h"
#include "steps/int8/mix.h"
#include "steps/layers/packing.h"

namespace sx {
namespace {

using Byte = std::uint8_t;

IntegerInput quantized_rows(Builder& builder, const IntegerLayer& layer) {
  const Tensor input = builder.rows(layer.data, layer.in_order);
  const i64 from = *row_stride(input, layer.in_order), to = layer.group_bytes();
  const i64 count = layer.in_channels;
  const IntegerInput result{builder.fresh({layer.batch, to}, {0, 1}, {kUint8}),
                            builder.buffer(layer.batch * i64{sizeof(kernels::RowCode)})};
  const bool mixes = is_mixed_later(builder, layer.data);
  Operation operation(mixes ? "mix and quantize rows" : "quantize rows");
  if (mixes) operation.scratch(4 * count);
  operation.cost(0.25 * layer.batch * count).tasks(layer.batch).reads(input);
  builder.emit(operation.writes(result.bytes).writes(result.codes),
               [=](const Frame& frame, Range rows) {
                 auto* const codes = frame.write<kernels::RowCode>(result.codes);
                 const float* const floats = frame.read(input);
                 Byte* const bytes = frame.write<Byte>(result.bytes);
                 for (i64 row = rows.begin; row < rows.end; ++row) {
                   const float* values = floats + row * from;
                   if (mixes) {
                     cpu_kernels().mix_blocks(values, frame.scratch(), count);
                     values = frame.scratch();
                   }
                   codes[row] = cpu_kernels().quantize_row({values, count}, bytes + row * to);
                 }
               });
  return result;
}

// A line is the pixels along the last axis.
struct BytePadding {
  Tensor from, to;
  Dims before;
  Place pixel;

  std::optional<i64> source_of(i64 line) const {
    i64 offset = 0;
    for (i64 axis = from.rank() - 2; axis >= 2; line /= to.dims[axis--]) {
      const i64 index = line % to.dims[axis] - before[axis - 2];
      if (index < 0 || index >= from.dims[axis]) return std::nullopt;
      offset += index * from.strides[axis];
    }
    return offset + line * from.strides[0];
  }

  void write(const Frame& frame, i64 line) const {
    const i64 width = to.dims.back(), wide = to.dims[1], step = from.strides.back();
    const std::optional<i64> source = source_of(line);
    const i64 begin = before.back(), count = source ? from.dims.back() : 0;
    Byte* const dst = frame.write<Byte>(to) + line * width * wide;
    const Byte* const padding = frame.read<Byte>(pixel);
    for (const Range pixels : {Range{0, begin}, Range{begin + count, width}}) {
      for (i64 x = pixels.begin; x < pixels.end; ++x) std::memcpy(dst + x * wide, padding, wide);
    }
    if (!source) return;
    const Byte* const src = frame.read<Byte>(from) + *source;
    if (step == wide && from.dims[1] == wide) {
      std::memcpy(dst + begin * wide, src, count * wide);
      return;
    }
    for (i64 x = 0; x < count; ++x)
      std::memcpy(dst + (begin + x) * wide, src + x * step, from.dims[1]);
  }
};

}  // namespace

Tensor byte_pixels(Builder& builder, const IntegerLayer& layer) {
  const Tensor stored = builder.stored(layer.data);
  return stored.strides[1] == 1 ? stored : builder.dense(layer.data, layer.in_order);
}

Place padding_pixel(Builder& builder, const IntegerLayer& layer) {
  const i64 count = round_up(layer.in_channels, kernels::kDepthStep);
  return builder.packed<Byte>(text("padding ", layer.zero), count, [&](Byte* pixel) {
    for (float zero : channel_values(builder, layer.zero, layer.in_channels)) {
      require(zero >= 0 && zero <= 255, "its padding is not a byte");
      *pixel++ = static_cast<Byte>(zero);
    }
  });
}

IntegerInput integer_input(Builder& builder, const IntegerLayer& layer, const Dims& extra) {
  if (layer.is_dense()) return quantized_rows(builder, layer);
  const Tensor from = byte_pixels(builder, layer);
  Dims dims = from.dims;
  dims[1] = layer.groups * layer.group_bytes();
  for (i64 axis = 0; axis < layer.axes(); ++axis) {
    dims[2 + axis] +=
        layer.pad_begin[axis] + layer.pad_end[axis] + (extra.empty() ? 0 : extra[axis]);
  }
  if (dims == from.dims && !layer.joins_rows()) return {from, {}};
  // A run of bytes may end beyond the last pixel, where its weights are zero.
  Tensor to =
      dense_tensor(builder.buffer(elements(dims) + kernels::kDepthStep), dims, layer.in_order);
  to.type = {kUint8};
  const BytePadding padding{from, to, layer.pad_begin, padding_pixel(builder, layer)};
  Operation operation("pad");
  operation.tasks(elements(dims) / dims[1] / dims.back()).reads(from, padding.pixel);
  builder.emit(operation.writes(padding.to), [=](const Frame& frame, Range lines) {
    for (i64 line = lines.begin; line < lines.end; ++line) padding.write(frame, line);
  });
  return {padding.to, {}};
}

}  // namespace sx
