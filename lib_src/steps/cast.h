// Conversions among dtypes, as C++ on x86 does them and so MXNet: fractions are cut off, integers
// wrap round, and NaN or a number out of range becomes the least int32 or int64.
#pragma once

#include "compile/builder.h"

namespace sx {

// Copies between strided tensors of any two dtypes. `from` may broadcast.
void emit_cast(Builder& builder, const Tensor& from, const Tensor& to);

// Reads an element as an index or a length. One too large for an int64 stays large; NaN is 0.
using IndexReader = i64 (*)(const char* elements, i64 offset);
IndexReader index_reader(DType dtype);

}  // namespace sx
