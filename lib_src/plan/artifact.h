// The array that holds a backend's saved artifact: a header, then the payload (docs/formats.md).
#pragma once

#include <string_view>

#include "plan/array.h"

namespace sx {

// Checks the header against the digest that the node names, and returns the payload.
std::string_view open_artifact(const Array& array, std::string_view digest);
// Also reads the whole payload, to check its hash.
std::string_view verify_artifact(const Array& array, std::string_view digest);

}  // namespace sx
