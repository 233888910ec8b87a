#include "compile/shapes.h"

namespace sx {
Dims after_links(Dims dims, const Links& links, const std::vector<Dims>& by_value) {
  for (const Link& link : links) {
    if (link.operand == kAbsent) continue;
    dims = broadcast_dims(
        dims, operand_dims(link, by_value[link.operand], static_cast<i64>(dims.size())));
  }
  return dims;
}

Dims operand_dims(const Link& link, const Dims& operand, i64 rank) {
  if (!link.axis || rank == 0) return operand;
  const size_t from_axis = rank - resolve_axis(*link.axis, rank);
  require(operand.size() <= from_axis, "an operand of shape ", operand, " has too many axes");
  Dims dims = operand;
  dims.resize(from_axis, 1);
  return dims;
}

std::vector<Dims> infer_shapes(const Plan& plan, const Call& call, std::vector<Dims>* before_post) {
  require(call.inputs.count == plan.input_names.size(), "the plan takes ", plan.input_names.size(),
          " inputs and was given ", call.inputs.count);
  std::vector<Dims> shapes;
  for (const Array& input : call.inputs) {
    shapes.push_back(input.dims());
    elements(shapes.back());
  }
  for (const FrozenTensor& tensor : plan.frozen) {
    require(tensor.offset + elements(tensor.dims) <= call.frozen_floats,
            "the plan is damaged: a tensor lies outside the frozen parameter");
    shapes.push_back(tensor.dims);
  }
  if (before_post) *before_post = shapes;
  for (const Step& step : plan.steps) {
    try {
      if (!step.pre.empty()) {
        const Dims& input = shapes[step.input(0)];
        require(after_links(input, step.pre, shapes) == input, "a scale does not fit the input ",
                input);
      }
      const Dims dims = step_kind(step.kind).shape(step, Shapes{shapes, step});
      elements(dims);
      if (before_post) before_post->push_back(dims);
      shapes.push_back(after_links(dims, step.post, shapes));
      elements(shapes.back());
    } catch (const std::runtime_error& error) {
      fail(step.kind, " '", step.label, "': ", error.what());
    }
  }
  return shapes;
}

}  // namespace sx
