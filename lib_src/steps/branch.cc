// Steps that run only if a condition has a given truth: those between these two. To the runtime
// that is a loop of one round, which may be left at once.
//
// branch_begin takes the condition and whatever the branch reads, and gives them as they are.
// branch_end takes that condition and the branch's outputs. If it `completes` a choice, the results
// of the other branch's end come first, and it writes over those.
#include "compile/builder.h"

namespace sx {
namespace {

struct BranchBegin {
  i64 values;
  std::string label;  // tells branches on the same values apart
  bool otherwise;

  void declare(Fields& field) {
    field("values", values, 0);
    field("label", label);
    field("otherwise", otherwise);
  }
};

struct BranchEnd {
  i64 outputs;
  bool completes;

  void declare(Fields& field) {
    field("outputs", outputs, 1);
    field("completes", completes);
  }
  size_t given(i64 result) const { return (completes ? outputs : 0) + 1 + result; }
};

std::vector<Dims> begin_shapes(const Step& step, const Inputs& inputs) {
  require(step.as<BranchBegin>().values + 1 == static_cast<i64>(step.inputs.size()),
          "its inputs do not fit its attributes");
  require(elements(inputs[0]) == 1, "its condition has the shape ", inputs[0]);
  std::vector<Dims> shapes;
  for (size_t index = 0; index < step.inputs.size(); ++index) shapes.push_back(inputs[index]);
  return shapes;
}

DType begin_dtype(const Step&, const Inputs& inputs, int result) { return inputs.dtype(result); }

std::vector<Tensor> build_begin(const Step& step, Builder& builder) {
  std::vector<Tensor> results;
  for (int value : step.inputs) results.push_back(builder.stored(value));
  builder.begin_loop(1);
  builder.leave_loop_if(step.input(0), step.as<BranchBegin>().otherwise);
  return results;
}

std::vector<Dims> end_shapes(const Step& step, const Inputs& inputs) {
  const BranchEnd& branch = step.as<BranchEnd>();
  require(step.inputs.size() == branch.given(branch.outputs),
          "its inputs do not fit its attributes");
  std::vector<Dims> shapes;
  for (i64 result = 0; result < branch.outputs; ++result) {
    const size_t own = branch.given(result);
    require(!branch.completes ||
                (inputs[own] == inputs[result] && inputs.dtype(own) == inputs.dtype(result)),
            "one branch gives ", dtype_name(inputs.dtype(result)), ' ', inputs[result],
            " and the other ", dtype_name(inputs.dtype(own)), ' ', inputs[own]);
    shapes.push_back(inputs[own]);
  }
  return shapes;
}

DType end_dtype(const Step& step, const Inputs& inputs, int result) {
  return inputs.dtype(step.as<BranchEnd>().given(result));
}

// Only a buffer that another branch_end made may be overwritten.
Tensor other_result(Builder& builder, int value) {
  const Step* other = builder.request.plan.producer(value);
  require(other && other->kind == "branch_end", "value ", value, " is no branch's result");
  return builder.stored(value);
}

std::vector<Tensor> build_end(const Step& step, Builder& builder) {
  const BranchEnd& branch = step.as<BranchEnd>();
  require(builder.rounds() == 1, "it does not end the branch that is open");
  std::vector<Tensor> results;
  std::vector<Place> kept;
  for (int result = 0; result < step.results; ++result) {
    const Tensor own = builder.stored(step.input(branch.given(result)));
    results.push_back(branch.completes ? other_result(builder, step.input(result))
                                       : builder.fresh(own.dims, memory_order(own), own.type));
    kept.push_back(results.back().place);
    emit_copy(builder, own, results.back());
  }
  builder.end_loop(kept);
  return results;
}

const Declared<BranchBegin> kBegin("branch_begin", {"value:any:empty...", begin_dtype},
                                   begin_shapes, build_begin);
const Declared<BranchEnd> kEnd("branch_end", {"value:any:empty...", end_dtype}, end_shapes,
                               build_end);

}  // namespace
}  // namespace sx
