// data * scale + bias, channel by channel, from floats or bytes to either.
#include "steps/int8/layer.h"
#include "steps/layers/packing.h"

namespace sx {
namespace {

Dims rescaled_shape(const Step&, const Inputs& inputs) {
  const Dims& dims = inputs[0];
  require(inputs.dtype(0) == kUint8 || inputs.dtype(0) == kFloat32, "its input is ",
          dtype_name(inputs.dtype(0)), ", but was compiled as float32");
  require(dims.size() >= 2 && inputs[1] == Dims{dims[1]} && inputs[2] == inputs[1], "the input ",
          dims, " does not have the channels ", inputs[1], " that were calibrated");
  return dims;
}

Tensor build_rescaled(const Step& step, Builder& builder) {
  const Dims& dims = builder.dims(step.value);
  const Order order = channels_last(static_cast<i64>(dims.size()));
  const i64 cols = dims[1], padded = round_up(cols, 16);
  const std::string key = text("rescaling ", Dims{step.input(1), step.input(2)});
  const Place vectors = builder.packed(key, 2 * padded, [&](float* packed) {
    for (size_t input : {1, 2}) {
      require(builder.is_constant(step.input(input)), "its scale and bias are not constant");
      const std::vector<float> values = channel_values(builder, step.input(input), cols);
      std::copy(values.begin(), values.end(), packed + (input - 1) * padded);
    }
  });
  const Tensor input = builder.rows(step.input(0), order);
  const Tensor result = builder.result(order, builder.type(step.value));
  const i64 from = *row_stride(input, order), to = *row_stride(result, order);
  Operation operation(step.kind);
  operation.tasks(elements(dims) / cols).cost(0.15 * elements(dims));
  builder.emit(operation.reads(input, vectors).writes(result), [=](const Frame& frame, Range rows) {
    // The kernel only reads it.
    char* const src = const_cast<char*>(frame.read<char>(input));
    integer_kernels().requantize(
        {rows.size(),
         cols,
         {src + rows.begin * from * input.element_bytes(), from, input.type.dtype},
         {frame.write<char>(result) + rows.begin * to * result.element_bytes(), to,
          result.type.dtype},
         frame.read(vectors),
         frame.read(vectors) + padded});
  });
  return result;
}

DType gives_bytes(const Step&, const Inputs&, int) { return kUint8; }

constexpr char kInputs[] = "data:any scale bias";
const Declared<> kQuantize("quantize", {kInputs, gives_bytes, ""}, rescaled_shape, build_rescaled);
const Declared<> kDequantize("dequantize", {kInputs, gives_floats, ""}, rescaled_shape,
                             build_rescaled);

}  // namespace
}  // namespace sx
