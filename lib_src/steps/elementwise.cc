#include "steps/elementwise.h"

#include "onednn/algorithms.h"
#include "platform/cpu.h"
#include "steps/cast.h"

namespace sx {
namespace {

using kernels::Fn;

constexpr i64 kTileFloats = 4096;  // stays in the first-level cache between ops
constexpr i64 kFewColumns = 2, kManyRows = 64;
constexpr double kOpNanoseconds = 0.1;
// A column of a wide table takes a cache line from each row.
constexpr i64 kLineFloats = 16;
constexpr double kLineNanoseconds = 3;

// Leaves each tensor a stack of matrices whose columns are contiguous in the first of them, and
// whose rows run along the second's contiguous axis if the two disagree.
void arrange_matrices(std::vector<Tensor>& tensors) {
  const auto add_axis = [&](bool innermost) {
    for (Tensor& tensor : tensors) {
      tensor.dims.insert(innermost ? tensor.dims.end() : tensor.dims.begin(), 1);
      tensor.strides.insert(innermost ? tensor.strides.end() : tensor.strides.begin(), 1);
    }
  };
  if (tensors[0].rank() == 0 || tensors[0].strides.back() != 1) add_axis(true);
  if (tensors[0].rank() == 1) add_axis(false);
  const Dims& strides = tensors[1].strides;
  const i64 rank = tensors[0].rank(),
            contiguous = std::find(strides.begin(), strides.end(), 1) - strides.begin();
  if (strides.back() == 1 || contiguous >= rank - 1) return;
  const Order order = with_innermost(with_innermost(plain_order(rank), contiguous), rank - 1);
  for (Tensor& tensor : tensors) tensor = permuted(tensor, order);
}

Order innermost_of_size(const Tensor& tensor) {
  Order order = memory_order(tensor);
  std::stable_partition(order.begin(), order.end(),
                        [&](i64 axis) { return tensor.dims[axis] == 1; });
  return order;
}

void emit_pass(Builder& builder, const Tensor& from, const FusedOps& ops, const Tensor& to,
               i64 rank) {
  const Order order = innermost_of_size(to);
  std::vector<Tensor> tensors = {to, broadcast(from, to.dims)};
  BoundChain chain;
  for (const FusedOp& op : ops) {
    chain.items.push_back({{op.fn, op.a, op.b, nullptr, 0, 0}, {}});
    if (op.operand == kAbsent) continue;
    tensors.push_back(operand_view(builder, op, rank, to.dims, order));
    chain.items.back().operand = tensors.back().place;
    rank = std::max<i64>(rank, builder.dims(op.operand).size());
  }
  collapse(tensors, order);
  arrange_matrices(tensors);
  const i64 outer_rank = tensors[0].rank() - 2;
  const Dims outer = part(tensors[0].dims, 0, outer_rank);
  const i64 rows = tensors[0].dims[outer_rank], cols = tensors[0].dims.back();
  const bool contiguous = tensors[1].strides.back() == 1;
  const bool transposing = !contiguous && tensors[1].strides[outer_rank] == 1;
  const i64 width =
      std::min<i64>(cols, transposing ? std::max<i64>(64, kTileFloats / rows) : kTileFloats);
  const bool gathers = cols == 1 && std::abs(tensors[1].strides[outer_rank]) >= kLineFloats;
  const i64 height = kTileFloats / (gathers ? kLineFloats : width), across = divide_up(cols, width),
            down = divide_up(rows, height);
  const i64 tasks = elements(outer) * down * across;
  const double flops = static_cast<double>(elements(to.dims) * static_cast<i64>(ops.size()));
  const bool reorders = transposing && tensors[1].strides.back() != 0;  // 0 only repeats a value
  Operation pass(ops.empty() ? (reorders ? "reorder" : "copy") : "elementwise");
  pass.flops(flops).tasks(tasks).reads(from, chain).writes(to).in_place(from, to, ops.empty());
  pass.cost(pass.nanoseconds() + flops * kOpNanoseconds +
            gathers * kLineNanoseconds * static_cast<double>(elements(to.dims)));
  builder.emit(std::move(pass), [=](const Frame& frame, Range mine) {
    const kernels::Chain base = chain.resolve(frame);
    kernels::Chain placed = base;

    for (i64 task = mine.begin; task < mine.end; ++task) {
      const i64 matrix = task / (down * across), row = task / across % down * height,
                col = task % across * width;
      const auto offset = [&](const Tensor& t) {
        return offset_of(matrix, outer, t.strides) + row * t.strides[outer_rank] +
               col * t.strides.back();
      };
      for (int i = 0, next = 2; i < base.count; ++i) {
        if (!base.ops[i].operand) continue;
        const Tensor& operand = tensors[next++];
        placed.ops[i].operand = base.ops[i].operand + offset(operand);
        placed.ops[i].row_stride = operand.strides[outer_rank];
        placed.ops[i].col_stride = operand.strides.back();
      }
      const Tensor &dst = tensors[0], &src = tensors[1];
      kernels::Tile tile{frame.read(src) + offset(src),
                         src.strides[outer_rank],
                         frame.write(dst) + offset(dst),
                         dst.strides[outer_rank],
                         std::min(height, rows - row),
                         std::min(width, cols - col),
                         0,
                         0};
      if (cols == 1 && base.count == 0) {  // a vector with one lane would stall on every row
        for (i64 r = 0; r < tile.rows; ++r)
          tile.dst[r * tile.dst_stride] = tile.src[r * tile.src_stride];
        continue;
      }
      if (!contiguous) {
        copy_matrix(tile.src, tile.src_stride, src.strides.back(), tile.dst, tile.dst_stride,
                    tile.rows, tile.cols);
        tile.src = tile.dst;
        tile.src_stride = tile.dst_stride;
      }
      BoundChain::apply(placed, tile);
    }
  });
}

Dims map_shape(const Step&, const Inputs& inputs) { return inputs[0]; }

Tensor build_map(const Step& step, Builder& builder) {
  const Tensor input = builder.strided(step.input(0));
  const Dims& dims = builder.dims(step.value);
  if (step.post.empty()) return input;
  if (input.dims != dims) return mapped(builder, input, step.post);
  Order order = innermost_of_size(input);
  // A few columns of a wide table, such as a box's centre, would leave most lanes empty.
  if (input.rank() > 1 && dims[order.back()] <= kFewColumns && !is_dense(input, order)) {
    const i64 longest = std::max_element(dims.begin(), dims.end()) - dims.begin();
    if (dims[longest] >= kManyRows) order = with_innermost(order, longest);
  }
  const Tensor result = builder.result(order);
  emit_map(builder, input, step.post, result);
  return result;
}

const Declared<> kMap("map", {"data"}, map_shape, build_map);

}  // namespace

Tensor operand_view(Builder& builder, const FusedOp& op, i64 rank, const Dims& dims,
                    const Order& order) {
  Tensor operand = builder.strided(op.operand);
  if (operand.type.dtype != kFloat32) {
    const Tensor integers = operand;
    operand = builder.fresh(integers.dims, memory_order(integers));
    emit_cast(builder, integers, operand);
  }
  operand.dims = operand_dims(op, operand.dims, rank);
  operand.strides.resize(operand.dims.size());
  Tensor view = broadcast(operand, dims);
  if (order.empty() || view.strides[order.back()] == 0 || view.strides[order.back()] == 1)
    return view;
  for (i64 axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0) view.dims[axis] = 1;
  }
  return broadcast(builder.copied(view, order), dims);
}

void BoundChain::declare(Operation& operation) const {
  for (const Item& item : items) operation.reads(item.operand);
}

kernels::Chain BoundChain::resolve(const Frame& frame) const {
  kernels::Chain chain{};
  for (const Item& item : items) {
    chain.ops[chain.count] = item.op;
    chain.ops[chain.count++].operand = frame.read(item.operand);
  }
  return chain;
}

void BoundChain::apply(const kernels::Chain& chain, const kernels::Tile& tile) {
  const auto by_column = [&](int index, Fn fn) -> const float* {
    const kernels::FusedOp& op = chain.ops[index];
    const bool fits = index < chain.count && op.fn == fn && op.operand && op.row_stride == 0 &&
                      op.col_stride == 1;
    return fits ? op.operand + tile.col : nullptr;
  };
  const float* centre = by_column(0, Fn::sub);
  int next = centre != nullptr;
  const float *scale = by_column(next, Fn::mul), *shift = by_column(next + 1, Fn::add);
  if (!scale || !shift || tile.cols < 8) return cpu_kernels().chain(chain, tile);
  next += 2;
  const kernels::FusedOp& clip = chain.ops[next];
  const bool clamps = next < chain.count && clip.fn == Fn::clip;
  cpu_kernels().batch_norm(tile, centre, scale, {shift, nullptr, 0, clamps, clip.a, clip.b});
  next += clamps;
  if (next == chain.count) return;
  kernels::Chain rest;
  rest.count = chain.count - next;
  std::copy_n(chain.ops + next, rest.count, rest.ops);
  cpu_kernels().chain(rest, {tile.dst, tile.dst_stride, tile.dst, tile.dst_stride, tile.rows,
                             tile.cols, tile.row, tile.col});
}

BoundChain bind_ops(Builder& builder, FusedOps& ops, const Dims& dims, const Order& order) {
  const i64 rank = static_cast<i64>(dims.size());
  BoundChain chain;
  for (const FusedOp& op : ops) {
    BoundChain::Item item{{op.fn, op.a, op.b, nullptr, 0, 0}, {}};
    if (chain.items.size() == kernels::kMaxFusedOps) break;
    if (op.operand != kAbsent) {
      if (builder.dims_after(dims, {op}) != dims) break;
      Tensor operand = operand_view(builder, op, rank, dims, order);
      const Order row_axes = part(order, 0, rank - 1);
      if (!merged_stride(operand, row_axes)) {
        if (builder.dims(op.operand) != dims) break;
        operand = builder.copied(operand, order);
      }
      item.operand = operand.place;
      item.op.row_stride = *merged_stride(operand, row_axes);
      item.op.col_stride = dims[order.back()] == 1 ? 1 : operand.strides[order.back()];
    }
    chain.items.push_back(item);
  }
  ops.erase(ops.begin(), ops.begin() + static_cast<i64>(chain.items.size()));
  return chain;
}

Epilogue::Epilogue(Builder& builder, const FusedOps& ops, const Order& order, bool with_addend)
    : rest(ops) {
  const Dims& dims = builder.dims_before_post();
  chain = bind_ops(builder, rest, dims, order);

  const BoundChain::Item first = chain.empty() ? BoundChain::Item{} : chain.items[0];
  if (with_addend && first.operand && first.op.fn == Fn::add && first.op.col_stride == 1) {
    addend_stride = first.op.row_stride;
    Dims whole_rows = dims;
    whole_rows[order.back()] = addend_stride;
    addend = dense_tensor(first.operand, whole_rows, order);
    addend.dims = dims;
    chain.items.erase(chain.items.begin());
  }
  take_clamp();
  result = builder.result(order);
  stride = *row_stride(result, order);
}

Epilogue::Epilogue(Builder& builder, const FusedOps& ops, const Dims& dims, const Order& order)
    : rest(ops) {
  chain = bind_ops(builder, rest, dims, order);
  require(rest.empty(), "a fused function does not fit its tensor");
  take_clamp();
}

void Epilogue::take_clamp() {
  if (chain.empty() || chain.items[0].op.fn != Fn::clip) return;
  clamp = true;
  low = chain.items[0].op.a;
  high = chain.items[0].op.b;
  chain.items.erase(chain.items.begin());
}

kernels::Finish Epilogue::finish(const Frame& frame, const float* bias) const {
  return {bias, frame.read(addend), addend_stride, clamp, low, high};
}

void collapse(std::vector<Tensor>& tensors, const Order& order) {
  for (Tensor& tensor : tensors) tensor = permuted(tensor, order);
  for (i64 axis = tensors[0].rank() - 1; axis >= 0; --axis) {
    const bool unit = tensors[0].dims[axis] == 1;
    const bool merges = axis + 1 < tensors[0].rank() &&
                        std::all_of(tensors.begin(), tensors.end(), [&](const Tensor& t) {
                          return t.strides[axis] == t.strides[axis + 1] * t.dims[axis + 1];
                        });
    for (Tensor& tensor : tensors) {
      if (!unit && !merges) break;
      if (!unit) tensor.dims[axis + 1] *= tensor.dims[axis];
      tensor.dims.erase(tensor.dims.begin() + axis);
      tensor.strides.erase(tensor.strides.begin() + axis);
    }
  }
}

void emit_map(Builder& builder, const Tensor& from, const FusedOps& ops, const Tensor& to) {
  if (elements(to.dims) == 0) return;
  // Only a layer whose scale and bias are not folded can have more ops than one pass holds.
  const auto split = ops.begin() + std::min<i64>(ops.size(), kernels::kMaxFusedOps);
  emit_pass(builder, strided(builder, from), FusedOps(ops.begin(), split), to, from.rank());
  if (split != ops.end()) emit_map(builder, to, FusedOps(split, ops.end()), to);
}

void emit_copy(Builder& builder, const Tensor& from, const Tensor& to) {
  if (from.type.dtype != kFloat32 || to.type.dtype != kFloat32) return emit_cast(builder, from, to);
  if (from.block &&
      (is_dense(to, plain_order(to.rank())) || is_dense(to, channels_last(to.rank())))) {
    return emit_reorder(builder, from, to);
  }
  emit_map(builder, from, {}, to);
}

Tensor strided(Builder& builder, const Tensor& tensor) {
  return tensor.block ? builder.copied(tensor, memory_order(tensor)) : tensor;
}

Tensor apply_ops(Builder& builder, const Tensor& own, const FusedOps& ops) {
  if (ops.empty()) return own;
  const Tensor tensor = strided(builder, own);
  if (builder.dims_after(tensor.dims, ops) != tensor.dims) return mapped(builder, tensor, ops);
  emit_map(builder, tensor, ops, tensor);
  return tensor;
}

Tensor mapped(Builder& builder, Tensor tensor, const FusedOps& ops) {
  if (ops.empty()) return tensor;
  const Dims dims = builder.dims_after(tensor.dims, ops);
  // The result takes the layout of whatever is as large as itself.
  Order order = memory_order(broadcast(strided(builder, tensor), dims));
  for (const FusedOp& op : ops) {
    if (tensor.dims == dims || op.operand == kAbsent || builder.dims(op.operand) != dims) continue;
    order = memory_order(builder.stored(op.operand));
    break;
  }
  const Tensor result = builder.fresh(dims, order);
  emit_map(builder, tensor, ops, result);
  return result;
}

Tensor filled(Builder& builder, float value, const Dims& dims) {
  const auto block = std::make_shared<Block>(sizeof value);
  *block->data() = value;
  return {builder.owned(block), dims, Dims(dims.size())};
}

void copy_matrix(const float* from, i64 row_stride, i64 col_stride, float* to, i64 to_stride,
                 i64 rows, i64 cols) {
  if (row_stride == 1 && col_stride != 1) {
    return cpu_kernels().transpose({from, col_stride, to, to_stride, rows, cols, 0, 0});
  }
  for (i64 row = 0; row < rows; ++row, from += row_stride, to += to_stride) {
    if (col_stride == 0) {
      std::fill_n(to, cols, *from);
    } else if (col_stride == 1) {
      std::copy_n(from, cols, to);
    } else {
      for (i64 col = 0; col < cols; ++col) to[col] = from[col * col_stride];
    }
  }
}

i64 offset_of(i64 index, const Dims& dims, const Dims& strides) {
  i64 offset = 0;
  for (size_t axis = dims.size(); axis-- > 0; index /= dims[axis])
    offset += index % dims[axis] * strides[axis];
  return offset;
}

}  // namespace sx
