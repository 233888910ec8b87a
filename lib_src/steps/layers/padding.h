// A convolution's input with its padding written out.
#pragma once

#include "steps/layers/layer.h"

namespace sx {

// Dense and channels-last. One operation changes the layout, applies `pre` and writes the zeros.
Tensor padded_input(Builder& builder, const Layer& layer);

}  // namespace sx
