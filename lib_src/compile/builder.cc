#include "compile/builder.h"

#include <cstring>
#include <set>

#include "compile/arena.h"
#include "compile/limits.h"
#include "compile/slicing.h"
#include "platform/pages.h"
#include "runtime/checking.h"
#include "steps/cast.h"

namespace sx {
namespace {

constexpr i64 kOperationBytes = 2 << 10, kPrimitiveBytes = 64 << 10;
// A program that takes less is over before a sleeping worker could join it.
constexpr double kNanosecondsForWorkers = 20e3;
constexpr int kMaxJoinDepth = 256;

Order plain_order_of(const Dims& dims) { return plain_order(static_cast<i64>(dims.size())); }

}  // namespace

std::unique_ptr<Program> build_program(const BuildRequest& request) {
  const ShapedPlan whole(request);
  check_memory(request.plan, request.call, whole.types);
  const std::unique_ptr<BatchSlices> slices = BatchSlices::choose(whole);
  const ShapedPlan& shaped = slices ? slices->first_slice() : whole;
  Builder builder(shaped);
  builder.program_->operations.reserve(request.plan.steps.size());
  builder.plan_destinations();
  for (const Group& group : group_steps(shaped, builder.program_->choices)) {
    builder.build(group);
    if (request.plain) request.plain->release();
  }
  builder.program_->rows.emplace_back();
  for (size_t index = 0; index < request.plan.outputs.size(); ++index) builder.write_output(index);
  std::unique_ptr<Program> program = builder.finish();
  if (slices) slices->extend(*program);
  check_memory(request.plan, request.call, *program);
  return program;
}

void Builder::plan_destinations() {
  const Plan& plan = request.plan;
  std::map<int, int> depths;
  for (const Step& step : plan.steps) {
    if (step.kind != "concat" || !step.post.empty() || plan.constant[step.value]) continue;
    const i64 axis = step.as<AlongAxis>().within(dims(step.value));
    // One column has no layout to speak of. It must not choose that of a wide table that it joins.
    const bool has_wide_part = dims(step.value)[axis] > static_cast<i64>(step.inputs.size());
    i64 begin = 0;
    for (int value : step.inputs) {
      const bool is_copied = has_wide_part && dims(value)[axis] == 1;
      if (!is_copied && depths[value] < kMaxJoinDepth && type(value) == type(step.value) &&
          destinations_.emplace(value, Destination{step.value, kAbsent, axis, begin}).second) {
        depths[step.value] = std::max(depths[step.value], depths[value] + 1);
      }
      begin += dims(value)[axis];
    }
  }
  for (size_t index = 0; index < plan.outputs.size(); ++index) {
    destinations_.emplace(plan.outputs[index], Destination{kAbsent, static_cast<int>(index)});
  }
}

void Builder::build(const Group& group) {
  const Step& step = *(step_ = group.steps.back());
  Row& row = program_->rows.emplace_back();
  for (const Step* member : group.steps) row.steps.push_back(member->index);
  if (group.kind) row.group = group.kind->name;
  try {
    bool any_elements = false;
    for (int value = step.value; value < step.value + step.results; ++value) {
      any_elements |= elements(dims(value)) > 0;
    }
    if (!any_elements) {
      for (int value = step.value; value < step.value + step.results; ++value)
        values_[value] = fresh(dims(value), plain_order_of(dims(value)), type(value));
      return;
    }
    const std::vector<Tensor> results = group.kind
                                            ? std::vector{group.kind->build(group.steps, *this)}
                                            : step.declared->build(step, *this);
    require(static_cast<int>(results.size()) == step.results, "it gave ", results.size(),
            " results, not ", step.results);
    for (int index = 0; index < step.results; ++index)
      keep_result(step.value + index, results[index]);
  } catch (const std::exception& error) {
    fail(step.kind, " '", step.label, "': ", error.what());
  }
}

void Builder::keep_result(int value, const Tensor& tensor) {
  require(tensor.dims == dims(value), "the result has shape ", tensor.dims, ", not ", dims(value));
  require(tensor.type.dtype == type(value).dtype, "the result is ", dtype_name(tensor.type.dtype),
          ", not ", dtype_name(type(value).dtype));
  values_[value] = tensor;
}

void Builder::write_output(size_t index) {
  const Tensor from = stored(request.plan.outputs[index]);
  program_->output_dims.push_back(from.dims);
  program_->output_dtypes.push_back(from.type.dtype);
  program_->output_bytes += elements(from.dims) * from.element_bytes();
  const Buffer& buffer = program_->buffers[from.place.buffer];
  const Order plain = plain_order(from.rank());
  if (buffer.kind == Buffer::Kind::output && buffer.index == index && is_dense(from, plain)) return;
  const Place place = add_buffer({Buffer::Kind::output, index});
  emit_copy(*this, from, dense_tensor(place, from.dims, plain, from.type));
}

std::unique_ptr<Program> Builder::finish() {
  require(loops_.empty(), "a loop has no end, or gives nothing");
  lay_out_arena(*program_);
  double nanoseconds = 0;
  for (const Operation& operation : program_->operations) {
    nanoseconds += operation.nanoseconds() * operation.runs;
    program_->has_primitives |= operation.starts_threads;
  }
  for (Operation& operation : program_->operations) {
    if (nanoseconds < kNanosecondsForWorkers) operation.width = 1;
    if (operation.width > 1 || operation.starts_threads) program_->threads = threads();
  }
  return std::move(program_);
}

Place Builder::add_buffer(Buffer buffer) {
  program_->buffers.push_back(std::move(buffer));
  return {static_cast<int>(program_->buffers.size()) - 1, 0};
}

Tensor Builder::stored(int value) {
  if (const auto found = values_.find(value); found != values_.end()) return found->second;
  const Plan& plan = request.plan;
  const size_t index = value, inputs = plan.input_names.size();
  if (const Place sparse = csr(value))
    return values_[value] = densified(*this, sparse, dims(value));
  Place place;
  if (index < inputs) {
    const int given = request.call.inputs[index].dtype;
    require(given == type(value).dtype, "input '", plan.input_names[index], "' is ",
            dtype_name(given), ", but was compiled as ", dtype_name(type(value).dtype));
    place = add_buffer({Buffer::Kind::input, index});
  } else if (value < plan.first_step()) {
    if (request.plain) request.plain->restore(frozen_data(value), true);
    place = add_buffer({Buffer::Kind::frozen});
    place.offset = plan.frozen[index - inputs].offset * i64{sizeof(float)};
  } else {
    require(is_constant(value), "value ", value, " is read before it is computed");
    place = owned(constant(value).owner);
  }
  return values_[value] =
             dense_tensor(place, dims(value), plain_order_of(dims(value)), type(value));
}

Place Builder::csr(int value) {
  const size_t index = value;
  const Arrays inputs = request.call.inputs;
  if (index >= inputs.count || inputs[index].dtype != kCsr) return {};
  return add_buffer({Buffer::Kind::input, index});
}

Tensor Builder::strided(int value) {
  const Tensor tensor = stored(value);
  return tensor.block ? dense(value, memory_order(tensor)) : tensor;
}

Tensor Builder::rows(int value, const Order& order) {
  const Tensor tensor = stored(value);
  return row_stride(tensor, order) ? tensor : dense(value, order);
}

Tensor Builder::dense(int value, const Order& order) {
  const Tensor tensor = stored(value);
  if (is_dense(tensor, order)) return tensor;
  const auto found = converted_.find(value);
  if (found != converted_.end() && is_dense(found->second, order)) return found->second;
  return converted_[value] = copied(tensor, order);
}

Tensor Builder::copied(const Tensor& tensor, const Order& order) {
  const Tensor copy = fresh(tensor.dims, order, tensor.type);
  emit_copy(*this, tensor, copy);
  return copy;
}

Tensor Builder::fresh(const Dims& dims, const Order& order, Type type) {
  return dense_tensor(buffer(elements(dims) * size_of(type.dtype)), dims, order, type);
}

Place Builder::buffer(i64 bytes) {
  require(bytes >= 0 && bytes <= 8 * kMaxElements, "a buffer of ", bytes, " bytes is too large");
  return add_buffer(
      {Buffer::Kind::arena, 0, nullptr, round_up(bytes, 64) + MemoryCheck::guard_bytes()});
}

std::optional<Tensor> Builder::destination_of(int value, const Order& order) {
  const auto found = destinations_.find(value);
  if (found == destinations_.end()) return std::nullopt;
  const Destination& destination = found->second;
  const Dims& shape = dims(value);
  if (destination.output != kAbsent) {
    if (!is_dense(dense_tensor({}, shape, plain_order_of(shape)), order)) return std::nullopt;
    const size_t index = destination.output;
    return dense_tensor(add_buffer({Buffer::Kind::output, index}), shape, order, type(value));
  }
  return sliced(joined_buffer(destination.joined, order), destination.axis, destination.begin,
                shape[destination.axis]);
}

Tensor Builder::joined_buffer(int value, const Order& order) {
  if (const auto found = joined_.find(value); found != joined_.end()) return found->second;
  const std::optional<Tensor> destination = destination_of(value, order);
  return joined_[value] = destination ? *destination : fresh(dims(value), order, type(value));
}

Tensor Builder::joined(const Order& order) {
  return step_->post.empty() ? joined_buffer(step_->value, order)
                             : fresh(dims_before_post(), order, type(step_->value));
}

Tensor Builder::result(const Order& order, Type type) {
  const Dims& shape = dims_before_post();
  if (shape == dims(step_->value) && type == this->type(step_->value) && !order.empty()) {
    const std::optional<Tensor> destination = destination_of(step_->value, order);
    if (destination && row_stride(*destination, order)) return *destination;
  }
  // Pixels a large power of two apart would compete for a few cache sets in our convolutions.
  const Step* reader = shaped_.only_reader(step_->value);
  if (reader && reader->kind == "conv" && prefers_own_kernels(request.plan) &&
      order == channels_last(4) && shape[1] % 128 == 0) {
    const i64 channels = shape[1] + 64 / size_of(type.dtype);
    return sliced(fresh({shape[0], channels, shape[2], shape[3]}, order, type), 1, 0, shape[1]);
  }
  return fresh(shape, order, type);
}

Tensor Builder::dense_result(const Order& order, Type type) {
  const Tensor tensor = result(order, type);
  return is_dense(tensor, order) ? tensor : fresh(tensor.dims, order, type);
}

const float* Builder::frozen_data(int value) const {
  const Plan& plan = request.plan;
  const size_t index = value - plan.input_names.size();
  return index < plan.frozen.size() ? request.call.frozen + plan.frozen[index].offset : nullptr;
}

Builder::Constant Builder::constant(int value) {
  if (value == kAbsent) return {};
  const Plan& plan = request.plan;
  const size_t index = value, inputs = plan.input_names.size();
  const DType dtype = type(value).dtype;
  if (index < inputs) return {request.call.inputs[index].data, dtype, nullptr};
  const Step* step = plan.producer(value);
  if (!step && request.plain) request.plain->restore(frozen_data(value), false);
  if (!step) return {frozen_data(value), dtype, nullptr};
  const auto block =
      request.shared.get("value " + std::to_string(value), [&] { return evaluate(*step, value); });
  return {block->data(), dtype, block};
}

std::shared_ptr<Block> Builder::evaluate(const Step& step, int value) {
  Builder inner(shaped_);
  inner.build({nullptr, {&step}});
  const Tensor& from = inner.values_[value];
  const auto block = std::make_shared<Block>(elements(from.dims) * from.element_bytes());
  emit_copy(inner, from,
            dense_tensor(inner.owned(block), from.dims, plain_order(from.rank()), from.type));
  const std::unique_ptr<Program> program = inner.finish();
  Call call = request.call;
  call.outputs = {};
  call.beside_openmp = false;
  program->run(call, Block(program->arena_bytes).data<char>());
  return block;
}

Builder::BlockKey Builder::key_from(std::initializer_list<int> values, std::string format) const {
  const std::vector<std::uint64_t>& hashes = request.weight_hashes;
  const bool by_content = std::all_of(values.begin(), values.end(), [&](int value) {
    return value == kAbsent || (value < static_cast<int>(hashes.size()) && is_constant(value));
  });
  for (int value : values) {
    format += ' ';
    if (value != kAbsent)
      format += by_content ? std::to_string(hashes[value]) : std::to_string(value);
    format += ';';
  }
  return {by_content ? SharedBlocks::by_content() : request.shared, format};
}

Place Builder::packed_bytes(const BlockKey& key, i64 bytes,
                            const std::function<void(const Block&)>& fill) {
  return owned(key.blocks.get(key.text + ' ' + std::to_string(bytes), [&] {
    const auto block = std::make_shared<Block>(bytes);
    if (request.plain) prefer_small_pages(block->data(), bytes);  // a saved model is starting
    fill(*block);
    if (request.plain) prefer_huge_pages(block->data(), bytes);
    return block;
  }));
}

Place Builder::owned(std::shared_ptr<Block> block) {
  return add_buffer({Buffer::Kind::owned, 0, std::move(block)});
}

void Builder::emit(Operation operation, Operation::Body body) {
  for (const Operation::Use& use : operation.uses) {
    const Buffer& used = program_->buffers[use.buffer];
    const Buffer::Kind kind = used.kind;
    if (used.block) operation.fetches(used.block->bytes());
    require(!use.writes || (kind != Buffer::Kind::input && kind != Buffer::Kind::frozen),
            "the operation '", operation.kernel, "' would write to an input");
  }
  account(kOperationBytes);
  operation.body = std::move(body);
  operation.row = static_cast<int>(program_->rows.size()) - 1;
  for (const OpenLoop& loop : loops_)
    operation.runs *= static_cast<double>(program_->operations[loop.operation].opens_rounds);
  operation.width = width_for(operation.nanoseconds(), operation.task_count, threads());
  if (operation.scratch_bytes) {
    operation.scratch_place = buffer(operation.width * operation.scratch_bytes);
    operation.writes(operation.scratch_place);
  }
  program_->operations.push_back(std::move(operation));
}

void Builder::emit_primitive(Operation operation, Operation::Body body) {
  account(kPrimitiveBytes);
  operation.tasks(1).starts_threads = true;
  emit(std::move(operation), std::move(body));
}

void Builder::begin_loop(i64 rounds) {
  require(rounds > 0, "a loop has no rounds");
  Operation opening("loop");
  opening.tasks(0).opens_rounds = rounds;
  emit(std::move(opening), {});
  loops_.push_back({program_->operations.size() - 1, static_cast<int>(program_->buffers.size())});
}

// Both ends declare what must outlive a round, so lifetimes need no rule for loops.
void Builder::end_loop(const std::vector<Place>& kept) {
  require(!loops_.empty(), "a loop has no beginning");
  const OpenLoop loop = loops_.back();
  loops_.pop_back();
  std::vector<Operation>& operations = program_->operations;
  std::set<int> lasting;
  for (Place place : kept) lasting.insert(place.buffer);
  for (size_t index = loop.operation; index < operations.size(); ++index) {
    for (const Operation::Use& use : operations[index].uses) {
      if (use.buffer < loop.buffers_before) lasting.insert(use.buffer);
    }
  }
  Operation closing("loop");
  closing.tasks(0).closes_loop = true;
  for (int buffer : lasting) closing.reads(Place{buffer});
  operations[loop.operation].uses = closing.uses;
  emit(std::move(closing), {});
  if (!loop.may_be_left) return;
  // No later step may count on what a skipped operation would have written.
  for (auto* known : {&values_, &converted_}) {
    for (auto each = known->begin(); each != known->end();) {
      const int buffer = each->second.place.buffer;
      const bool is_stale =
          buffer >= loop.buffers_before && program_->buffers[buffer].kind == Buffer::Kind::arena;
      each = is_stale ? known->erase(each) : std::next(each);
    }
  }
}

void Builder::leave_loop_if(int condition, bool truth) {
  require(!loops_.empty(), "it stands in no loop");
  const Tensor given = strided(condition),
               test = fresh(given.dims, plain_order_of(given.dims), {kBool});
  emit_cast(*this, given, test);
  Operation leaving("loop");
  leaving.tasks(0).reads(test).test = test.place;
  leaving.leaves_if = truth;
  emit(std::move(leaving), {});
  loops_.back().may_be_left = true;
}

void Builder::clear_before_loop(const Tensor& tensor) {
  const i64 bytes = elements(tensor.dims) * tensor.element_bytes();
  emit(Operation("clear").writes(tensor),
       [=](const Frame& frame, Range) { std::memset(frame.write<char>(tensor), 0, bytes); });
  std::vector<Operation>& operations = program_->operations;
  operations.back().runs = operations[loops_.back().operation].runs;
  std::rotate(operations.begin() + loops_.back().operation++, operations.end() - 1,
              operations.end());
}

i64 Builder::rounds() const {
  return loops_.empty() ? 0 : program_->operations[loops_.back().operation].opens_rounds;
}

void Builder::note_choice(std::string layer, std::string algorithm) {
  Row& row = program_->rows.back();
  row.algorithm = algorithm;
  program_->choices.push_back({row.steps, std::move(layer), std::move(algorithm)});
}

}  // namespace sx
