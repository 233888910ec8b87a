#include "runtime/operation.h"

namespace sx {
namespace {

// A broadcast axis counts once.
double distinct_bytes(const Tensor& tensor) {
  double bytes = static_cast<double>(tensor.element_bytes());
  for (i64 axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.block || tensor.strides[axis] != 0) bytes *= static_cast<double>(tensor.dims[axis]);
  }
  return bytes;
}

}  // namespace

void Operation::read(Place place) {
  if (place) uses.push_back({place.buffer, false});
}

void Operation::read(const Tensor& tensor) {
  bytes_ += distinct_bytes(tensor);
  read(tensor.place);
}

Operation& Operation::writes(Place place) {
  if (place) uses.push_back({place.buffer, true});
  return *this;
}

Operation& Operation::writes(const Tensor& tensor) {
  bytes_ += distinct_bytes(tensor);
  return writes(tensor.place);
}

Operation& Operation::in_place(const Tensor& input, const Tensor& result, bool only_copies) {
  Tensor moved = input;
  moved.place.buffer = result.place.buffer;
  if (input.place && same_view(moved, result)) overwrite = {input.place, result.place, only_copies};
  return *this;
}

double Operation::nanoseconds() const {
  constexpr double kFlopsEach = 80, kBytesEach = 32;
  return stated_cost_ > 0 ? stated_cost_ : flop_count / kFlopsEach + bytes_ / kBytesEach;
}

void Frame::refuse_undeclared(bool writes) const {
  fail("the operation '", operation_.kernel, "' ", writes ? "writes" : "reads",
       " a buffer that it did not declare");
}

void Frame::refuse_dtype(DType dtype) const {
  fail("the operation '", operation_.kernel, "' cannot take ", dtype_name(dtype));
}

}  // namespace sx
