// Inputs in compressed sparse rows. A program does not depend on the number of their entries.
#include "steps/elementwise.h"

namespace sx {
namespace {

constexpr i64 kRun = 256;          // entries that go through the chain at once
constexpr i64 kAhead = 12;         // entries whose rows of the table are on their way
constexpr i64 kUsualEntries = 32;  // in a row, for the choice of threads
constexpr double kFetchNanoseconds = 10;

// A caller's matrix, which is checked as it is read.
struct CheckedRows {
  const Csr& csr;
  i64 width;

  Range entries(i64 row) const {
    if (csr.count == 0) return {0, 0};
    require(csr.values && csr.columns && csr.row_starts, "a part of a sparse input is NULL");
    const Range range{csr.row_starts[row], csr.row_starts[row + 1]};
    require(0 <= range.begin && range.begin <= range.end && range.end <= csr.count, "row ", row,
            " of a sparse input runs from entry ", range.begin, " to ", range.end, " of ",
            csr.count);
    return range;
  }

  i64 column(i64 entry) const {
    const i64 index = csr.columns[entry];
    if (index < 0 || index >= width)
      fail("a sparse input of ", width, " columns has an entry in column ", index);
    return index;
  }
};

void add_multiple(float* __restrict sums, float factor, const float* __restrict row, i64 count) {
#pragma omp simd
  for (i64 at = 0; at < count; ++at) sums[at] += factor * row[at];
}

Dims product_shape(const Step& step, const Inputs& inputs) {
  const Dims &data = inputs[0], &table = inputs[1];
  require(data.size() == 2 && (table.size() == 1 || table.size() == 2) && data[1] == table[0],
          "the shapes ", data, " and ", table, " do not fit");
  for (const FusedOp& op : step.pre) require(op.operand == kAbsent, "a function has an operand");
  Dims dims = table;
  dims[0] = data[0];
  return dims;
}

Tensor build_product(const Step& step, Builder& builder) {
  const Order order = plain_order(static_cast<i64>(builder.dims(step.input(1)).size()));
  const Tensor table = builder.dense(step.input(1), order), result = builder.dense_result(order);
  const i64 rows = result.dims[0], depth = table.dims[0], cols = elements(table.dims) / depth;
  const Place sparse = builder.csr(step.input(0));
  const Place dense = sparse ? Place{} : builder.dense(step.input(0), plain_order(2)).place;
  kernels::Chain chain{};
  for (const FusedOp& op : step.pre) chain.ops[chain.count++] = {op.fn, op.a, op.b, nullptr, 0, 0};
  Operation operation("sparse product");
  operation.cost(rows * (kUsualEntries * (kFetchNanoseconds + cols) + (dense ? 0.5 * depth : 0)));
  operation.tasks(rows).reads(sparse, dense, table).writes(result);
  builder.emit(operation, [=](const Frame& frame, Range mine) {
    const float* weights = frame.read(table);
    float mapped[kRun];
    const auto through_chain = [&](const float* values, i64 count) {
      if (chain.count == 0) return values;
      BoundChain::apply(chain, {values, count, mapped, count, 1, count, 0, 0});
      return static_cast<const float*>(mapped);
    };
    for (i64 row = mine.begin; row < mine.end; ++row) {
      float* sums = frame.write(result) + row * cols;
      std::fill_n(sums, cols, 0.f);
      for (i64 first = 0; dense && first < depth; first += kRun) {
        const i64 count = std::min(kRun, depth - first);
        const float* values = through_chain(frame.read(dense) + row * depth + first, count);
        for (i64 at = 0; at < count; ++at) {
          if (values[at] != 0) add_multiple(sums, values[at], weights + (first + at) * cols, cols);
        }
      }
      if (!sparse) continue;
      const CheckedRows given{*frame.read<Csr>(sparse), depth};
      const Range entries = given.entries(row);
      for (i64 first = entries.begin; first < entries.end; first += kRun) {
        const i64 count = std::min(kRun, entries.end - first);
        const float* values = through_chain(given.csr.values + first, count);
        for (i64 at = 0; at < count; ++at) {
          if (first + at + kAhead < given.csr.count)
            __builtin_prefetch(weights + given.column(first + at + kAhead) * cols);
          add_multiple(sums, values[at], weights + given.column(first + at) * cols, cols);
        }
      }
    }
  });
  return apply_ops(builder, result, step.post);
}

const Declared<> kSparseDot("sparse_dot", {"data:empty table", gives_floats, "pre post"},
                            product_shape, build_product);

}  // namespace

Tensor densified(Builder& builder, Place csr, const Dims& dims) {
  const Tensor result = builder.fresh(dims, plain_order(2));
  const i64 width = dims[1];
  builder.emit(Operation("densify").tasks(dims[0]).reads(csr).writes(result),
               [=](const Frame& frame, Range rows) {
                 const CheckedRows given{*frame.read<Csr>(csr), width};
                 for (i64 row = rows.begin; row < rows.end; ++row) {
                   float* to = frame.write(result) + row * width;
                   std::fill_n(to, width, 0.f);
                   const Range entries = given.entries(row);
                   for (i64 at = entries.begin; at < entries.end; ++at)
                     to[given.column(at)] = given.csr.values[at];
                 }
               });
  return result;
}

}  // namespace sx
