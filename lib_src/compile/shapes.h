// What a chain of links does to a shape.
#pragma once

#include "plan/plan.h"
#include "runtime/program.h"

namespace sx {

// The shape with which an operand broadcasts against a value of that rank.
Dims operand_dims(const Link& link, const Dims& operand, i64 rank);
Dims after_links(Dims dims, const Links& links, const std::vector<Dims>& by_value);

}  // namespace sx
