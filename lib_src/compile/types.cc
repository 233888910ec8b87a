#include "compile/types.h"

#include "compile/builder.h"

namespace sx {

ValueTypes infer_types(const Plan& plan, const Call& call) {
  ValueTypes types;
  types.dims = infer_shapes(plan, call, &types.before_post);
  types.dtypes.assign(types.dims.size(), kFloat32);
  return types;
}

std::vector<Tensor> build_results(const Step& step, Builder& builder) {
  return {step_kind(step.kind).build(step, builder)};
}

}  // namespace sx
