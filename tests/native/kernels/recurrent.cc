// The gates of recurrent cells.
#include <cmath>

#include "harness.h"

namespace {

constexpr i64 kBlock = 16;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void test_cell(const Table& table, Cell cell, i64 rows, i64 cols, float scale) {
  start_case("cell_step", "cell %d, %ld x %ld", static_cast<int>(cell), rows, cols);
  const i64 gates = cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1;
  const i64 padded = round_up(cols, kBlock);
  const Matrix x(rows, gates * padded, pick(3)), h(rows, gates * padded, pick(3));
  const Matrix before(rows, cols, pick(3)), after(rows, cols, pick(3));
  const Matrix memory(rows, cols, pick(3)), remembered(rows, cols);
  for (const Matrix* each : {&x, &h, &before, &remembered}) each->randomize(scale);
  if (!pick(4)) x(pick(rows), pick(cols)) = pick(2) ? kNan : kInfinity;
  memory.copy(remembered);
  table.cell_step({cell,
                   {x.data, x.stride, kBlock},
                   {h.data, h.stride, kBlock},
                   {before.data, before.stride, after.data, after.stride, rows, cols, 0, 0},
                   {memory.data, cols, memory.stride}});
  for (i64 row = 0; row < rows; ++row) {
    for (i64 col = 0; col < cols; ++col) {
      const auto gate = [&](i64 index, double share = 1) {
        const i64 at = (col / kBlock * gates + index) * kBlock + col % kBlock;
        return x(row, at) + share * h(row, at);
      };
      double wanted = 0, kept = remembered(row, col);
      if (cell == Cell::lstm) {
        kept = sigmoid(gate(1)) * kept + sigmoid(gate(0)) * std::tanh(gate(2));
        wanted = sigmoid(gate(3)) * std::tanh(kept);
      } else if (cell == Cell::gru) {
        const double update = sigmoid(gate(1));
        wanted = (1 - update) * std::tanh(gate(2, sigmoid(gate(0)))) + update * before(row, col);
      } else {
        wanted = cell == Cell::tanh ? std::tanh(gate(0)) : gate(0) < 0 ? 0 : gate(0);
      }
      expect_near(after(row, col), wanted, 1e-6 * scale, row, col);
      expect_near(memory(row, col), kept, 1e-6 * scale, row, col);
    }
  }
}

}  // namespace

void test_cells(const Table& table) {
  for (Cell cell : {Cell::relu, Cell::tanh, Cell::lstm, Cell::gru}) {
    for (i64 cols : {1, 3, 4, 7, 8, 9, 15, 16, 17, 33}) {
      for (float scale : {2.f, 100.f}) test_cell(table, cell, 1 + pick(3), cols, scale);
    }
  }
}
