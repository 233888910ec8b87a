#include "compile/slicing.h"

#include <cmath>
#include <set>

namespace sx {
namespace {

// Each slice reads all the weights again, so its tensors must come to some times as much.
constexpr double kTensorsOverWeights = 4;
// The largest tensor of a slice must be worth dividing among the threads.
constexpr double kLeastBytesForThread = 1 << 20;

// If a step of these kinds has a result that grows with the batch along its first axis alone, and
// does not work along that axis, then each item of the result comes from that item. Some may take
// the batch in their first input only, since the others are tables.
bool may_be_sliced(const Step& step, size_t input) {
  static const auto* const kAny = new std::set<std::string>{
      "map",       "cast",      "calculate",   "reshape", "reshape_like", "expand_dims",
      "squeeze",   "transpose", "swap_axes",   "shuffle", "slice",        "split",
      "subsample", "broadcast", "concat",      "pad",     "pool",         "resize",
      "reduce",    "softmax",   "standardize", "lrn",     "matmul",       "like_product",
      "attention", "fill",      "size",        "arange",  "length_mask",  "take",
      "pick",      "quantize",  "dequantize"};
  static const auto* const kFirst = new std::set<std::string>{
      "conv",      "deconv",    "dense",        "excite",        "gather", "repeat",
      "byte_pool", "byte_conv", "integer_conv", "integer_dense", "mix"};
  return kAny->count(step.kind) || (input == 0 && kFirst->count(step.kind));
}

double bytes_of(const ShapedPlan& shaped, int value) {
  return static_cast<double>(elements(shaped.dims(value)) * size_of(shaped.types.dtypes[value]));
}

// The fewest items that a slice should have.
i64 fewest_items(const ShapedPlan& whole, i64 items) {
  double weights = 0, tensors = 0, largest = 1;
  for (int value = 0; value < whole.plan.first_step(); ++value)
    weights += whole.is_constant(value) ? bytes_of(whole, value) : 0;
  for (const Step& step : whole.plan.steps) {
    if (whole.is_constant(step.value)) continue;
    tensors += bytes_of(whole, step.value);
    largest = std::max(largest, bytes_of(whole, step.value));
  }
  const double share = std::max(kTensorsOverWeights * weights / std::max(tensors, 1.0),
                                kLeastBytesForThread * whole.request.threads / largest);
  return static_cast<i64>(std::ceil(std::min(share, 1.0) * items));
}

}  // namespace

std::unique_ptr<BatchSlices> BatchSlices::choose(const ShapedPlan& whole) {
  i64 items = 0;
  for (size_t index = 0; index < whole.plan.input_names.size() && !items; ++index) {
    const Dims& dims = whole.dims(static_cast<int>(index));
    if (!whole.plan.constant[index] && !dims.empty()) items = dims[0];
  }
  const Arrays inputs = whole.request.call.inputs;
  const auto is_sparse = [](const Array& input) { return input.dtype == kCsr; };
  if (items < 2 || std::any_of(inputs.begin(), inputs.end(), is_sparse)) return nullptr;
  // Each slice would draw anew what all items should share.
  const auto draws = [](const Step& step) { return step.kind == "sample"; };
  if (std::any_of(whole.plan.steps.begin(), whole.plan.steps.end(), draws)) return nullptr;
  // The last slice overlaps the one before it, so the size that repeats the fewest items is best.
  const i64 fewest = fewest_items(whole, items);
  i64 slice = items;
  for (i64 size = std::min(items / 2, 2 * fewest); size >= fewest; --size) {
    const i64 repeated = round_up(items, size) - items;
    if (32 * repeated <= items && (slice == items || repeated <= round_up(items, slice) - items))
      slice = size;
  }
  if (slice == items) return nullptr;
  try {
    // An axis of size 1 broadcasts against any other, and so hides that it meets the wrong one.
    if (slice == 1 && !BatchSlices(whole, items, items == 2 ? 3 : 2).keeps_items_apart())
      return nullptr;
    auto slices = std::make_unique<BatchSlices>(whole, items, slice);
    return slices->keeps_items_apart() ? std::move(slices) : nullptr;
  } catch (const std::runtime_error&) {
    return nullptr;  // the plan fits this batch size alone
  }
}

BatchSlices::BatchSlices(const ShapedPlan& whole, i64 items, i64 slice)
    : whole_(whole),
      items_(items),
      slice_(slice),
      call_(cut(whole.request.call)),
      request_{whole.plan,
               call_,
               whole.request.shared,
               whole.request.threads,
               whole.request.algorithm,
               whole.request.weight_hashes,
               whole.request.plain},
      shaped_(request_) {}

Call BatchSlices::cut(const Call& whole) {
  inputs_.assign(whole.inputs.begin(), whole.inputs.end());
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Array& input = inputs_[index];
    if (whole_.plan.constant[index] || input.rank == 0 || input.shape[0] != items_) continue;
    Dims& dims = shapes_.emplace_back(input.dims());
    dims[0] = slice_;
    input.shape = dims.data();
  }
  Call call = whole;
  call.inputs.first = inputs_.data();
  return call;
}

bool BatchSlices::keeps_items_apart() const {
  const auto grows_by_item = [&](Dims whole, const Dims& part) {
    if (whole.empty() || whole[0] == 0 || whole[0] % items_) return false;
    whole[0] = whole[0] / items_ * slice_;
    return whole == part;
  };
  for (const Step& step : whole_.plan.steps) {
    const std::vector<int> reads = step.reads();
    const auto batched = [&](int value) { return value != kAbsent && is_batched(value); };
    if (std::none_of(reads.begin(), reads.end(), batched)) continue;
    if (!may_be_sliced(step, 0)) return false;
    const Dims axes = step.declared->axes(step);
    for (size_t input = 0; input < step.inputs.size(); ++input) {
      if (!batched(step.inputs[input])) continue;
      const i64 rank = static_cast<i64>(whole_.dims(step.inputs[input]).size());
      const auto is_first = [=](i64 axis) { return axis == 0 || axis == -rank; };
      if (!may_be_sliced(step, input) || std::any_of(axes.begin(), axes.end(), is_first))
        return false;
    }
    // What is made from sizes alone may be the same for every item.
    const bool reads_items = step.kind != "size" && step.kind != "arange" &&
                             std::any_of(step.inputs.begin(), step.inputs.end(), batched);
    const Dims &own = whole_.types.before_post[step.value],
               &part = shaped_.types.before_post[step.value];
    if ((reads_items || own != part) && !grows_by_item(own, part)) return false;
    for (int value = step.value; value < step.value + step.results; ++value) {
      if ((reads_items || is_batched(value)) &&
          !grows_by_item(whole_.dims(value), shaped_.dims(value)))
        return false;
    }
  }
  return true;
}

void BatchSlices::extend(Program& program) const {
  const Plan& plan = whole_.plan;
  program.items = items_;
  program.slice = slice_;
  program.output_bytes = 0;
  for (size_t index = 0; index < plan.outputs.size(); ++index) {
    program.output_dims[index] = whole_.dims(plan.outputs[index]);
    program.output_bytes += static_cast<i64>(bytes_of(whole_, plan.outputs[index]));
  }
  for (Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::input && buffer.kind != Buffer::Kind::output) continue;
    const int value = buffer.kind == Buffer::Kind::input ? static_cast<int>(buffer.index)
                                                         : plan.outputs[buffer.index];
    if (is_batched(value)) buffer.item_bytes = static_cast<i64>(bytes_of(whole_, value)) / items_;
  }
  for (Operation& operation : program.operations) operation.runs *= divide_up(items_, slice_);
}

}  // namespace sx
