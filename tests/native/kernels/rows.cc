// Kernels without weights that work on the rows of a matrix.
#include <cmath>
#include <iterator>

#include "harness.h"

namespace {

constexpr i64 kWidest = 16;  // lanes of any instruction set

#define SX_NAME(name) #name,
constexpr const char* kFunctions[] = {SX_BINARY_FUNCTIONS(SX_NAME) SX_UNARY_FUNCTIONS(SX_NAME)};
constexpr const char* kBinaryFunctions[] = {SX_BINARY_FUNCTIONS(SX_NAME)};
#undef SX_NAME

double clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }
double softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

// No default: a new function does not compile until it has a reference.
double evaluate(const FusedOp& op, double x, double y) {
  const double a = op.a, b = op.b;
  // clang-format off
  switch (op.fn) {
    case Fn::add: return x + y;
    case Fn::sub: return x - y;
    case Fn::rsub: return y - x;
    case Fn::mul: return x * y;
    case Fn::div: return x / y;
    case Fn::rdiv: return y / x;
    case Fn::max: return std::isunordered(x, y) ? kNan : std::fmax(x, y);
    case Fn::min: return std::isunordered(x, y) ? kNan : std::fmin(x, y);
    case Fn::pow: return std::pow(x, y);
    case Fn::rpow: return std::pow(y, x);
    case Fn::equal: return x == y;
    case Fn::not_equal: return x != y;
    case Fn::greater: return x > y;
    case Fn::greater_equal: return x >= y;
    case Fn::less: return x < y;
    case Fn::less_equal: return x <= y;
    case Fn::prelu: return x > 0 ? x : x * y;
    case Fn::fill_unless: return y != 0 ? x : b;
    case Fn::fill_if: return y != 0 ? b : x;
    case Fn::clip: return clamp(x, a, b);
    case Fn::sigmoid: return 1 / (1 + std::exp(-x));
    case Fn::tanh: return std::tanh(x);
    case Fn::softplus: return softplus(x);
    case Fn::softsign: return x / (1 + std::fabs(x));
    case Fn::elu: return x > 0 ? x : a * std::expm1(x);
    case Fn::gelu: return x * std::erfc(-x / std::sqrt(2)) / 2;
    case Fn::swish: return x / (1 + std::exp(-a * x));
    case Fn::hard_swish: return x * clamp(a * x + b, 0, 1);
    case Fn::mish: return x * std::tanh(softplus(x));
    case Fn::exp: return std::exp(x);
    case Fn::log: return std::log(x);
    case Fn::sqrt: return std::sqrt(x);
    case Fn::cbrt: return std::cbrt(x);
    case Fn::abs: return std::fabs(x);
    case Fn::square: return x * x;
    case Fn::erf: return std::erf(x);
    case Fn::sign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Fn::floor: return std::floor(x);
    case Fn::ceil: return std::ceil(x);
    case Fn::trunc: return std::trunc(x);
    case Fn::sin: return std::sin(x);
    case Fn::cos: return std::cos(x);
  }
  // clang-format on
  return kNan;
}

// Tiny to large, with values that tie and values that are not finite.
void fill_widely(const Matrix& matrix) {
  constexpr float kSpecial[] = {0,   1,     -1,     0.5f,      2,          88,
                                -88, 1e30f, -1e30f, kInfinity, -kInfinity, kNan};
  constexpr float kScales[] = {1e-4f, 0.6f, 3, 12, 100};
  for (i64 row = 0; row < matrix.rows; ++row) {
    for (i64 col = 0; col < matrix.cols; ++col) {
      matrix(row, col) = pick(4) ? uniform() * kScales[pick(std::size(kScales))]
                                 : kSpecial[pick(std::size(kSpecial))];
    }
  }
}

// A source and a destination, which at times are one matrix. `source` keeps the values.
struct Pair {
  Matrix source, result;

  Pair(i64 rows, i64 cols, bool dense = false)
      : source(rows, cols, dense ? 0 : pick(3)), result(rows, cols, dense ? 0 : pick(3)) {}

  Tile tile(i64 row = 0, i64 col = 0) const {
    const bool in_place = pick(2);
    if (in_place) result.copy(source);
    const Matrix& from = in_place ? result : source;
    return {from.data, from.stride, result.data, result.stride, result.rows, result.cols, row, col};
  }

  template <class Wanted>
  void compare(double relative, double absolute, Wanted wanted) const {
    for (i64 row = 0; row < result.rows; ++row) {
      for (i64 col = 0; col < result.cols; ++col) {
        const double value = wanted(row, col);
        expect_near(result(row, col), value, relative * std::fabs(value) + absolute, row, col);
      }
    }
  }
};

// An op's second value is its constant (form 0), or an operand that has rows (bit 0 of form - 1)
// and columns (bit 1). The tile lies at (2, 3) within the operand.
void test_function(const Table& table, i64 fn, i64 rows, i64 cols, i64 form) {
  start_case("chain", "%s, %ldx%ld, operand form %ld", kFunctions[fn], rows, cols, form);
  const bool by_row = form && (form - 1) & 1, by_col = form && (form - 1) & 2;
  const Pair pair(rows, cols, pick(4));
  const Matrix operand(by_row ? rows + 2 : 1, by_col ? cols + 3 : 1, pick(3));
  fill_widely(pair.source);
  fill_widely(operand);
  const FusedOp op{static_cast<Fn>(fn),           pick(2) ? 0.25f : 0.5f,      0.75f,
                   form ? operand.data : nullptr, by_row ? operand.stride : 0, by_col};
  table.chain({1, {op}}, pair.tile(2, 3));
  // Rounding x * x moves the far tail of a Gaussian by more than a few units in the last place.
  pair.compare(op.fn == Fn::gelu ? 3e-5 : 1e-6, 1e-35, [&](i64 row, i64 col) {
    const double y = form ? operand(by_row ? row + 2 : 0, by_col ? col + 3 : 0) : op.a;
    return evaluate(op, pair.source(row, col), y);
  });
}

void test_chain(const Table& table, i64 rows, i64 cols, int length) {
  start_case("chain", "%d ops, %ldx%ld", length, rows, cols);
  const Pair pair(rows, cols, pick(2));
  const Matrix operand(1, cols);
  pair.source.randomize();
  operand.randomize();
  Chain chain{length, {}};
  for (int i = 0; i < length; ++i)
    chain.ops[i] = {i % 2 ? Fn::mul : Fn::rsub, uniform(), 0, i % 3 ? operand.data : nullptr, 0, 1};
  table.chain(chain, pair.tile());
  pair.compare(0, 2e-6, [&](i64 row, i64 col) {
    double x = pair.source(row, col);
    for (int i = 0; i < length; ++i)
      x = evaluate(chain.ops[i], x, i % 3 ? operand[col] : chain.ops[i].a);
    return x;
  });
}

void test_batch_norm(const Table& table, i64 cols, bool centred) {
  start_case("batch_norm", "%ld columns, centred %d", cols, centred);
  const Pair pair(3, cols);
  const Matrix centre(1, cols), scale(1, cols);
  pair.source.randomize(1, centred ? 1e4f : 0);
  pair.source(pick(3), pick(cols)) = kNan;
  centre.randomize(1, 1e4f);
  scale.randomize(2);
  const RandomFinish finish(pair.result, 1, true, false);
  table.batch_norm(pair.tile(), centred ? centre.data : nullptr, scale.data, finish.finish);
  pair.compare(0, 1e-6, [&](i64 row, i64 col) {
    const double x = double{pair.source(row, col)} - (centred ? centre[col] : 0);
    return finish.apply(x * scale[col], row, col);
  });
}

void test_transpose(const Table& table, i64 rows, i64 cols, i64 gap) {
  start_case("transpose", "into %ldx%ld, gap %ld", rows, cols, gap);
  const Matrix source(cols, rows, pick(3)), result(rows, cols, gap);
  source.randomize();
  table.transpose({source.data, source.stride, result.data, result.stride, rows, cols, 0, 0});
  for (i64 row = 0; row < rows; ++row) {
    for (i64 col = 0; col < cols; ++col)
      expect_near(result(row, col), source(col, row), 0, row, col);
  }
}

void test_all_finite(const Table& table, i64 count) {
  start_case("all_finite", "%ld values", count);
  const Matrix values(1, count);
  values.randomize(3e38f);
  expect(table.all_finite(values.data, count), "finite values were doubted");
  for (i64 at = 0; at < count; ++at) {
    for (float special : {kNan, kInfinity, -kInfinity}) {
      values[at] = special;
      expect(!table.all_finite(values.data, count), "a value that is not finite was missed");
    }
    values[at] = 0;
  }
}

void test_reduce(const Table& table, Reduction kind, i64 count, i64 cols, i64 gap) {
  start_case("reduce", "kind %d, %ldx%ld, gap %ld", static_cast<int>(kind), count, cols, gap);
  const Matrix source(count, cols, gap), result(1, cols);
  source.randomize(1, kind == Reduction::max ? -2 : 2);  // a stray zero would win
  if (!pick(4)) source(pick(count), pick(cols)) = kNan;
  table.reduce(kind, source.data, count, source.stride, cols, result.data);
  const FusedOp op{kind == Reduction::sum ? Fn::add : kind == Reduction::max ? Fn::max : Fn::min,
                   0,
                   0,
                   nullptr,
                   0,
                   0};
  for (i64 col = 0; col < cols; ++col) {
    double total = source(0, col);
    for (i64 i = 1; i < count; ++i) total = evaluate(op, total, source(i, col));
    expect_near(result[col], total, kind == Reduction::sum ? 1e-6 * total : 0, 0, col);
  }
}

void test_dot(const Table& table, i64 count) {
  start_case("dot", "%ld values", count);
  const Matrix a(1, count), b(1, count);
  a.randomize(1, 1);
  b.randomize(1, 1);
  double sum = 0;
  for (i64 i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  expect_near(table.dot(a.data, b.data, count), sum, 1e-6 * sum, 0, 0);
}

void test_moments(const Table& table, i64 cols) {
  const Matrix source(1 + pick(64), cols, pick(3)), result(3, cols, pick(3));
  start_case("moments", "%ldx%ld", source.rows, cols);
  source.randomize(1, 1000);
  table.moments({source.data, source.stride, result.data, result.stride, source.rows, cols, 0, 0});
  for (i64 col = 0; col < cols; ++col) {
    double wanted[3] = {source(0, col), 0, 0};
    for (i64 row = 0; row < source.rows; ++row) {
      wanted[1] += source(row, col) - wanted[0];
      wanted[2] += std::pow(source(row, col) - wanted[0], 2);
    }
    for (i64 row = 0; row < 3; ++row)
      expect_near(result(row, col), wanted[row], 1e-6 * std::fabs(wanted[row]), row, col);
  }
}

void test_softmax(const Table& table, i64 cols, float centre, float factor, bool logarithm) {
  start_case("scaled_softmax", "%ld columns round %g, factor %g, log %d", cols, centre, factor,
             logarithm);
  const Pair pair(2, cols);
  pair.source.randomize(4, centre);
  // A mask, and a value that overflows unless it is found as the maximum.
  if (cols > 1) pair.source(0, pick(cols)) = -kInfinity;
  pair.source(1, pick(2) ? cols - 1 : pick(cols)) += 400;
  table.scaled_softmax(pair.tile(), factor, logarithm);
  double peaks[2] = {-kInfinity, -kInfinity}, sums[2] = {};
  const auto shifted = [&](i64 row, i64 col) {
    return (pair.source(row, col) - peaks[row]) * factor;
  };
  for (i64 row = 0; row < 2; ++row) {
    for (i64 col = 0; col < cols; ++col) peaks[row] = std::fmax(peaks[row], pair.source(row, col));
    for (i64 col = 0; col < cols; ++col) sums[row] += std::exp(shifted(row, col));
  }
  pair.compare(3e-6, logarithm ? 2e-6 : 1e-35, [&](i64 row, i64 col) {
    const double result = shifted(row, col) - std::log(sums[row]);
    return logarithm ? result : std::exp(result);
  });
}

// Two blocks of columns make one softmax.
void test_softmax_terms(const Table& table, i64 cols, float centre) {
  const i64 rows = 1 + pick(9), padded = round_up(cols, kWidest);
  start_case("softmax_terms", "%ldx%ld round %g", rows, cols, centre);
  constexpr float kFactor = 0.7f;
  const Matrix given(2 * rows, padded), scores(2 * rows, padded, pick(3)), state(3, rows);
  given.randomize(4, centre);
  given(pick(2 * rows), pick(cols)) += 400;
  for (i64 col = 0; col < cols; ++col) given(0, col) = -kInfinity;
  scores.copy(given);
  for (i64 row = 0; row < rows; ++row) state(0, row) = -__FLT_MAX__, state(1, row) = 0;
  for (i64 first : {i64{0}, rows}) {
    table.softmax_terms({{&scores(first, 0), cols, scores.stride},
                         rows,
                         kFactor,
                         &state(0, 0),
                         &state(1, 0),
                         &state(2, 0)});
  }
  for (i64 row = 0; row < rows; ++row) {
    const auto score = [&](i64 at) { return double{given(row + at / cols * rows, at % cols)}; };
    double peak = -kInfinity, sum = 0;
    for (i64 at = 0; at < 2 * cols; ++at) peak = std::fmax(peak, score(at));
    for (i64 at = 0; at < 2 * cols; ++at) sum += std::exp((score(at) - peak) * kFactor);
    for (i64 at = 0; at < 2 * cols; ++at) {
      const double wanted = std::exp((score(at) - peak) * kFactor) / sum;
      const float term =
          at < cols ? scores(row, at) * state(2, row) : scores(rows + row, at - cols);
      expect_near(term / state(1, row), wanted, 3e-6 * wanted + 1e-35, row, at);
    }
  }
}

void test_standardize(const Table& table, i64 cols, float spread, float centre) {
  start_case("standardize", "%ld columns, %g round %g", cols, spread, centre);
  constexpr float kEpsilon = 1e-5f;
  const Pair pair(2, cols);
  pair.source.randomize(spread, centre);
  table.standardize(pair.tile(), kEpsilon);
  double means[2] = {}, variances[2] = {};
  for (i64 row = 0; row < 2; ++row) {
    for (i64 col = 0; col < cols; ++col) means[row] += pair.source(row, col);
    means[row] /= cols;
    for (i64 col = 0; col < cols; ++col)
      variances[row] += std::pow(pair.source(row, col) - means[row], 2) / cols;
  }
  pair.compare(3e-6, 1e-6, [&](i64 row, i64 col) {
    return (pair.source(row, col) - means[row]) / std::sqrt(variances[row] + kEpsilon);
  });
}

void test_lrn(const Table& table, i64 cols, i64 size, float beta) {
  start_case("lrn", "%ld columns, size %ld, beta %g", cols, size, beta);
  const Pair pair(2, cols);
  const Matrix scratch(1, cols + size + kWidest);
  pair.source.randomize(3);
  table.lrn(pair.tile(), size, 0.25f, beta, 2, scratch.data);
  pair.compare(1e-6, 0, [&](i64 row, i64 col) {
    double sum = 0;
    for (i64 at = col - size / 2; at <= col + size / 2; ++at)
      sum += at >= 0 && at < cols ? std::pow(pair.source(row, at), 2) : 0;
    return pair.source(row, col) / std::pow(2 + 0.25 * sum, beta);
  });
}

}  // namespace

void test_rows(const Table& table) {
  for (i64 fn = 0; fn < static_cast<i64>(std::size(kFunctions)); ++fn) {
    for (i64 form = 0; form < (fn < static_cast<i64>(std::size(kBinaryFunctions)) ? 5 : 1);
         ++form) {
      for (i64 cols : {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33}) {
        for (i64 rows : {1, 16, 19}) test_function(table, fn, rows, cols, form);
      }
    }
  }
  for (i64 cols = 1; cols <= 2 * kWidest + 1; ++cols) {
    for (int length : {0, 2, 3, kMaxFusedOps}) test_chain(table, 1 + pick(40), cols, length);
    for (int repeat = 0; repeat < 6; ++repeat) test_batch_norm(table, cols, repeat % 2);
    test_all_finite(table, cols);
    for (i64 more : {i64{0}, 4 * kWidest}) test_moments(table, cols + more);
    for (i64 size : {1, 3, 5, 41}) test_lrn(table, cols, size, pick(2) ? 0.75f : 0.6f);
  }
  for (i64 rows = 1; rows <= 13; ++rows) {
    for (i64 cols = 1; cols <= 9; ++cols) {
      for (i64 gap : {0, 1}) test_transpose(table, rows, cols, gap);
    }
  }
  for (i64 rows : {15, 16, 17, 32, 45}) {
    for (i64 cols : {15, 16, 17, 32, 45}) test_transpose(table, rows, cols, pick(2));
  }
  // Long rows are summed in blocks or by halves.
  for (i64 count : {1,  2,   3,   4,   5,    7,    8,    9,    15,   16,   17,
                    33, 128, 129, 257, 1023, 1024, 1025, 2049, 4096, 4097, 9001}) {
    for (Reduction kind : {Reduction::sum, Reduction::max, Reduction::min}) {
      for (i64 cols : {1, 3, 16, 17}) {
        for (i64 gap : {0, 1}) test_reduce(table, kind, count, cols, gap);
      }
    }
    test_dot(table, count);
    for (float centre : {0.f, -1e4f, 1e4f}) {
      for (bool logarithm : {false, true})
        test_softmax(table, count, centre, pick(2) ? 1 : 0.7f, logarithm);
      if (count <= 1025) test_softmax_terms(table, count, centre);
    }
    test_standardize(table, count, 1, 0);
    test_standardize(table, count, 0.02f, 1000);
  }
}
