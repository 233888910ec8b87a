#include "compile/types.h"

#include "compile/shapes.h"

namespace sx {
namespace {

void add_value(ValueTypes& types, const Dims& before_post, const Dims& dims, DType dtype) {
  elements(before_post);
  elements(dims);
  types.before_post.push_back(before_post);
  types.dims.push_back(dims);
  types.dtypes.push_back(dtype);
}

void require_floats(const Plan& plan, const ValueTypes& types, int value, const std::string& role) {
  if (value == kAbsent || types.dtypes[value] == kFloat32) return;
  const bool is_input = value < static_cast<int>(plan.input_names.size());
  fail(is_input ? text("input '", plan.input_names[value], "'") : "its " + role, " is ",
       dtype_name(types.dtypes[value]), ", but was compiled as float32");
}

void check_dtypes(const Plan& plan, const ValueTypes& types, const Step& step) {
  for (size_t index = 0; index < step.inputs.size(); ++index) {
    const Kind::Input& input = step.declared->input(index);
    if (!input.any_dtype) require_floats(plan, types, step.inputs[index], input.name);
  }
  for (const FusedOps* chain : {&step.pre, &step.inner, &step.middle, &step.folded, &step.post}) {
    for (const FusedOp& op : *chain) {
      // NumPy-style arithmetic on a float32 and an integer, such as a mask, gives a float32.
      const DType dtype = op.operand == kAbsent ? kFloat32 : types.dtypes[op.operand];
      if (dtype == kFloat16 || dtype == kFloat64)
        require_floats(plan, types, op.operand, "operand");
    }
  }
}

void check_not_empty(const Step& step, const Inputs& inputs) {
  for (size_t index = 0; index < step.inputs.size(); ++index) {
    require(
        !step.has(index) || step.declared->input(index).may_be_empty || elements(inputs[index]) > 0,
        "an input is empty");
  }
}

void add_results(const Plan& plan, ValueTypes& types, const Step& step) {
  const Inputs inputs{types.dims, types.dtypes, step};
  check_dtypes(plan, types, step);
  const auto has_operand = [](const FusedOp& op) { return op.operand != kAbsent; };
  if (std::any_of(step.pre.begin(), step.pre.end(), has_operand)) {
    require(after_ops(inputs[0], step.pre, types.dims) == inputs[0],
            "a scale does not fit the input ", inputs[0]);
  }
  const std::vector<Dims> shapes = step.declared->shapes(step, inputs);
  require(static_cast<int>(shapes.size()) == step.results, "it has ", shapes.size(),
          " results, not ", step.results);
  bool any_elements = false;
  for (int result = 0; result < step.results; ++result) {
    const Dims& dims = shapes[result];
    const DType dtype = step.declared->dtype(step, inputs, result);
    require(step.post.empty() || dtype == kFloat32, "functions do not apply to ",
            dtype_name(dtype));
    require(after_ops(dims, step.folded, types.dims) == dims, "a scale does not fit ", dims);
    add_value(types, dims, after_ops(dims, step.post, types.dims), dtype);
    any_elements |= elements(types.dims.back()) > 0;
  }
  if (any_elements) check_not_empty(step, inputs);
}

}  // namespace

ValueTypes infer_types(const Plan& plan, const Call& call) {
  require(call.inputs.count == plan.input_names.size(), "the plan takes ", plan.input_names.size(),
          " inputs and was given ", call.inputs.count);
  ValueTypes types;
  for (const Array& input : call.inputs) {
    const int value = static_cast<int>(types.dims.size());
    if (input.dtype == kCsr) {  // its size is limited only if a step needs it dense
      require(input.rank == 2 && !plan.constant[value], "input '", plan.input_names[value],
              "' is sparse, which only a matrix that is no weight can be");
      for (auto* list : {&types.before_post, &types.dims}) list->push_back(input.dims());
      types.dtypes.push_back(kFloat32);
      continue;
    }
    require(size_of(input.dtype) > 0, "input '", plan.input_names[value], "' has an unknown dtype");
    add_value(types, input.dims(), input.dims(), static_cast<DType>(input.dtype));
    if (plan.constant[value]) require_floats(plan, types, value, "weight");
  }
  for (const FrozenTensor& tensor : plan.frozen) {
    const DType dtype = tensor.dtype;
    require(4 * tensor.offset + size_of(dtype) * elements(tensor.dims) <= 4 * call.frozen_floats,
            "the plan is damaged: a tensor lies outside the frozen parameter");
    add_value(types, tensor.dims, tensor.dims, dtype);
  }
  for (const Step& step : plan.steps) {
    try {
      add_results(plan, types, step);
    } catch (const std::runtime_error& error) {
      fail(step.kind, " '", step.label, "': ", error.what());
    }
  }
  return types;
}

}  // namespace sx
