// What a plan says of a layer.
#pragma once

#include "plan/fields.h"

namespace sx {

constexpr i64 kMaxWindow = 1 << 20;

struct Dense {
  i64 channels;

  void declare(Fields& field) { field("channels", channels, 0); }
};

struct Conv : Dense {
  i64 groups;
  Dims kernel, stride, dilation, pad_begin, pad_end;

  void declare(Fields& field) {
    Dense::declare(field);
    field("groups", groups, 1, kMaxWindow);
    field("kernel", kernel, 1);
    field("stride", stride, 1, kMaxWindow);
    field("dilation", dilation, 1, kMaxWindow);
    field("pad_begin", pad_begin, 0, kMaxWindow);
    field("pad_end", pad_end, -kMaxWindow, kMaxWindow);
  }
};

struct Deconv : Conv {
  Dims target;

  void declare(Fields& field) {
    Conv::declare(field);
    field("target", target, 0, kMaxWindow);
  }
};

}  // namespace sx
