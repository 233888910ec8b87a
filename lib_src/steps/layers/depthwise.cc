#include "steps/layers/depthwise.h"

namespace sx {

Depthwise::Depthwise(Builder& builder, const Layer& described)
    : layer(described), bias(packed_bias(builder, layer)) {
  const i64 padded = round_up(layer.out_channels, cpu_kernels().lanes), taps = layer.taps();
  weights = builder.packed(layer.key("depthwise"), taps * padded, [&](float* packed) {
    const Builder::Constant values = builder.constant(layer.weight);
    const ChannelValues scale(builder, layer.scale, 1);
    for (i64 channel = 0; channel < layer.out_channels; ++channel) {
      for (i64 tap = 0; tap < taps; ++tap)
        packed[tap * padded + channel] = values.data[channel * taps + tap] * scale[channel];
    }
  });
}

std::optional<Tensor> build_depthwise(Builder& builder, const Layer& layer) {
  if (!Depthwise::suits(layer)) return std::nullopt;
  const Tensor input = input_rows(builder, layer);
  const i64 from = *row_stride(input, layer.in_order);
  const Depthwise filter(builder, layer);
  const Epilogue epilogue(builder, layer.post, layer.out_order, false);
  builder.emit(Operation(text("depthwise ", cpu_kernels().name))
                   .flops(layer.flops())
                   .tasks(layer.batch * layer.out[0])
                   .reads(input, filter, epilogue)
                   .writes(epilogue.result),
               [=](const Frame& frame, Range rows) {
                 const float* image = frame.read(input);
                 const auto source = [&](i64 row) { return image + row * layer.in[1] * from; };
                 for (i64 row = rows.begin; row < rows.end; ++row) {
                   filter.row(frame, row, source, from, epilogue,
                              frame.write(epilogue.result) + row * layer.out[1] * epilogue.stride,
                              epilogue.stride);
                 }
               });
  return apply_links(builder, epilogue.result, epilogue.rest);
}

}  // namespace sx
