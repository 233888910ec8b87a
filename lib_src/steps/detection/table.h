// A table of boxes, read where its parts lie. Detectors join theirs from a part for each class or
// scale and from a tensor for each few columns, and suppression needs only the scores and a few
// rows.
#pragma once

#include "steps/detection/suppression.h"

namespace sx {

// Without `parts`, a step's only input is the table. Else each part is so many inputs, joined along
// their last axis and then, if there is a `width`, reshaped to (images, rows, width).
struct TableParts {
  Dims parts;
  std::optional<i64> width;

  void declare(Fields& field) {
    field("parts", parts, 1);
    field("width", width, 1);
  }
  Dims shape(const Inputs& inputs) const;
};

class BoxTable {
 public:
  BoxTable(Builder& builder, const Step& step, const TableParts& parts, i64 score_column);

  void declare(Operation& operation) const;
  // Offers each row whose score is above `least`, unless it has `background` in `class_column`.
  void select(const Frame& frame, i64 image, float least, std::optional<i64> class_column,
              float background, TopScores& top) const;
  void copy_row(const Frame& frame, i64 image, i64 row, float* to) const;

  i64 rows = 0;

 private:
  struct Columns {
    Tensor tensor;
    i64 first;
    Dims row_strides;
  };
  struct Part {
    i64 first_row;
    Dims row_dims;
    std::vector<Columns> columns;
    // Its scores in the order of memory, as runs, and the row of each position in that order.
    Tensor scores, runs, numbering;
  };

  void add(const std::vector<Tensor>& tensors, i64 score_column);
  const float* image_of(const Frame& frame, const Tensor& tensor, i64 image) const;

  Dims images_;
  std::vector<Part> parts_;
};

}  // namespace sx
