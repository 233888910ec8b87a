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

}  // namespace sx
