// The gate of squeeze-and-excitation: each channel's mean, through two small layers. Post-ops then
// multiply the input by it. Inputs: the data, then each layer's weight, bias and scale.
#include "platform/cpu.h"
#include "steps/elementwise.h"
#include "steps/layers/algorithms.h"
#include "steps/reduce.h"
#include "steps/steps.h"

namespace sx {
namespace {

struct Excite {
  i64 rank, channels;

  void declare(Fields& field) {
    field("rank", rank, 2, kMaxRank);
    field("channels", channels, 1);
  }
};

i64 layer_width(const Step& step, const Inputs& inputs, size_t first, i64 depth) {
  const Dims& weight = inputs[first];
  require(!weight.empty() && elements(weight) == weight[0] * depth, "the weight ", weight,
          " does not fit ", depth, " channels");
  for (size_t input : {first + 1, first + 2}) {
    require(!step.has(input) || inputs[input] == Dims{1} || inputs[input] == Dims{weight[0]},
            "a bias or scale does not fit the weight ", weight);
  }
  return weight[0];
}

Dims excite_shape(const Step& step, const Inputs& inputs) {
  require(inputs[0].size() >= 2, "the input ", inputs[0], " has no channels");
  const Dims hidden = {inputs[0][0], layer_width(step, inputs, 1, inputs[0][1])};
  require(after_ops(hidden, step.inner, inputs.by_value) == hidden, "its activation does not fit ",
          hidden);
  Dims dims(step.as<Excite>().rank, 1);
  dims[0] = hidden[0];
  dims[1] = layer_width(step, inputs, 4, hidden[1]);
  require(dims[1] == step.as<Excite>().channels, "the weight ", inputs[4], " has other channels");
  return dims;
}

Tensor small_layer(Builder& builder, const Step& step, size_t first, const Tensor& x,
                   const FusedOps& ops) {
  const int weight = step.input(first);
  const Tensor weights =
      builder.dense(weight, plain_order(static_cast<i64>(builder.dims(weight).size())));
  const i64 depth = x.dims[1], width = builder.dims(weight)[0];
  const Tensor y = builder.fresh({x.dims[0], width}, {0, 1});
  builder.emit(Operation("excite")
                   .flops(2.0 * elements(y.dims) * depth)
                   .tasks(width)
                   .reads(x, weights)
                   .writes(y),
               [=](const Frame& frame, Range mine) {
                 const float *from = frame.read(x), *factors = frame.read(weights);
                 float* to = frame.write(y);
                 for (i64 row = 0; row < x.dims[0]; ++row) {
                   cpu_kernels().dots({{factors + mine.begin * depth, mine.size(), depth, depth},
                                       from + row * depth,
                                       depth,
                                       {to + row * width + mine.begin, 1, 1}});
                 }
               });
  FusedOps all;
  if (step.has(first + 2)) all.push_back({kernels::Fn::mul, 0, 0, step.input(first + 2), 1});
  if (step.has(first + 1)) all.push_back({kernels::Fn::add, 0, 0, step.input(first + 1), 1});
  all.insert(all.end(), ops.begin(), ops.end());
  return apply_ops(builder, y, all);
}

// As [item][channel], before the post-ops.
Tensor gate_of(const Step& step, Builder& builder) {
  const Dims& dims = builder.dims(step.input(0));
  std::vector<bool> reduced(dims.size(), true);
  reduced[0] = reduced[1] = false;
  Tensor means =
      reshaped(reduce(builder, step.input(0), reduced, Statistic::mean), {dims[0], dims[1]})
          .value();
  if (!is_dense(means, {0, 1})) means = builder.copied(means, {0, 1});
  return small_layer(builder, step, 4, small_layer(builder, step, 1, means, step.inner), {});
}

Tensor build_excite(const Step& step, Builder& builder) {
  const Tensor gate = reshaped(gate_of(step, builder), builder.dims_before_post()).value();
  return apply_ops(builder, gate, step.post);
}

const Declared<Excite> kExcite("excite",
                               {"data weight bias? scale? weight bias? scale?", gives_floats,
                                "inner post"},
                               excite_shape, build_excite);

// The post-op that multiplies the data by the gate. The others have one value for each channel.
template <class Shaped>
std::optional<FusedOps::const_iterator> gating_op(const Step& step, const Shaped& shaped) {
  const auto by_channel = [&](const FusedOp& op) {
    return op.operand == kAbsent ||
           (op.axis == 1 && shaped.dims(op.operand) == Dims{step.as<Excite>().channels});
  };
  const auto op = std::find_if_not(step.post.begin(), step.post.end(), by_channel);
  const Dims& dims = shaped.dims(step.value);
  const bool gates =
      op != step.post.end() && op->fn == kernels::Fn::mul && !op->axis &&
      shaped.dims(op->operand) == dims && static_cast<i64>(dims.size()) == step.as<Excite>().rank &&
      dims[0] == shaped.dims(step.input(0))[0] && dims[1] == step.as<Excite>().channels &&
      std::all_of(op + 1, step.post.end(), by_channel);
  return gates ? std::optional(op) : std::nullopt;
}

Layer projection_of(const Step& step, const ShapedPlan& shaped) {
  return read_layer(step, shaped.dims(step.input(0)), shaped.dims(step.input(1)));
}

// A pointwise layer multiplies by the gate as it reads, so the gated tensor is never stored.
Steps find_gated(const Step& step, const ShapedPlan& shaped) {
  const Step* reader = step.kind == "excite" ? shaped.only_reader(step.value) : nullptr;
  if (!reader || reader->kind != "conv" || !reader->pre.empty() ||
      !shaped.is_constant(reader->input(1)) || !prefers_own_kernels(shaped.plan))
    return {};
  const auto op = gating_op(step, shaped);
  const Layer layer = projection_of(*reader, shaped);
  const bool suits = op && shaped.types.dtypes[(*op)->operand] == kFloat32 && layer.pointwise() &&
                     layer.groups == 1 && layer.rows() > 1;
  return suits ? Steps{&step, reader} : Steps{};
}

std::string gated_key(const Steps& steps, const ShapedPlan& shaped) {
  return text("gated ", tuning_key(projection_of(*steps[1], shaped), shaped.request.threads));
}

Tensor build_gated(const Steps& steps, Builder& builder) {
  const Step& excite = *steps[0];
  const auto op = *gating_op(excite, builder);
  Layer layer = unfolded_layer(*steps[1], builder);
  layer.gate = apply_ops(builder, gate_of(excite, builder), {excite.post.begin(), op}).place;
  layer.data = op->operand;
  layer.pre = {op + 1, excite.post.end()};
  return build_direct(builder, layer);
}

}  // namespace

const GroupKind kinds::gated{"gated", find_gated, gated_key, build_gated};

}  // namespace sx
