// What a kind of step must give, and the shape of every value of a plan for one call.
#pragma once

#include "plan/plan.h"
#include "runtime/program.h"

namespace sx {

struct Shapes {
  const std::vector<Dims>& by_value;
  const Step& step;

  const Dims& operator[](size_t input) const { return by_value[step.input(input)]; }
};

class Builder;

struct StepKind {
  // Checks the step against its inputs' shapes, and gives its result's shape before post-ops.
  Dims (*shape)(const Step&, const Shapes&);
  // Called only for a result that has elements. It applies the post-ops too.
  Tensor (*build)(const Step&, Builder&);
};

// Defined in steps/, which the compiler otherwise knows nothing of.
const StepKind& step_kind(const std::string& name);

Dims operand_dims(const Link& link, const Dims& operand, i64 rank);
Dims after_links(Dims dims, const Links& links, const std::vector<Dims>& by_value);
std::vector<Dims> infer_shapes(const Plan& plan, const Call& call,
                               std::vector<Dims>* before_post = nullptr);

}  // namespace sx
