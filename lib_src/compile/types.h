// The shape and dtype of every value of a plan, for one call.
#pragma once

#include "plan/kind.h"

namespace sx {

struct Call;

struct ValueTypes {
  std::vector<Dims> dims, before_post;
  std::vector<DType> dtypes;
};

ValueTypes infer_types(const Plan& plan, const Call& call);

}  // namespace sx
