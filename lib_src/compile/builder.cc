#include "compile/builder.h"

#include "platform/cpu.h"
namespace sx {
namespace {

constexpr i64 kOperationBytes = 2 << 10, kPrimitiveBytes = 64 << 10;
// Below this much work, waking a second thread costs more than it saves.
constexpr double kFlopsForTeam = 1e6;
constexpr i64 kElementsForTeam = 1 << 16;
constexpr int kMaxJoinDepth = 256;

}  // namespace

std::unique_ptr<Program> build_program(const BuildRequest& request) {
  const Plan& plan = request.plan;
  Builder::AllShapes shapes;
  shapes.final = infer_shapes(plan, request.call, &shapes.before_post);
  const std::lock_guard<std::mutex> lock(request.shared.mutex);
  for (auto at = request.shared.by_key.begin(); at != request.shared.by_key.end();) {
    at = at->second.expired() ? request.shared.by_key.erase(at) : std::next(at);
  }
  Builder builder(request, shapes);
  builder.plan_lifetimes();
  builder.plan_homes();
  for (const Step& step : plan.steps) {
    if (!plan.constant[step.value]) builder.build_step(step);
  }
  builder.now_ = static_cast<int>(plan.steps.size());
  for (size_t index = 0; index < plan.outputs.size(); ++index) builder.write_output(index);
  return builder.finish();
}

bool prefers_own_kernels(const Plan& plan) {
  return plan.layout == Layout::automatic && cpu_kernels().lanes >= 8;
}

Builder::Builder(const BuildRequest& request, const AllShapes& shapes)
    : request(request), shapes_(shapes) {}

void Builder::plan_lifetimes() {
  const Plan& plan = request.plan;
  for (const Step& step : plan.steps) {
    for (int value : step.reads()) {
      last_use_[value] = step.value - plan.first_step();
      const auto [entry, is_first] = only_reader_.emplace(value, &step);
      if (!is_first || !step.has(0) || step.inputs[0] != value) entry->second = nullptr;
    }
  }
  for (int value : plan.outputs) {
    last_use_[value] = static_cast<int>(plan.steps.size());
    only_reader_[value] = nullptr;
  }
}

void Builder::plan_homes() {
  const Plan& plan = request.plan;
  std::map<int, int> depths;
  for (const Step& step : plan.steps) {
    if (step.kind != "concat" || !step.post.empty() || plan.constant[step.value]) continue;
    const i64 axis =
        resolve_axis(step.attrs["axis"].integer(), static_cast<i64>(dims(step.value).size()));
    i64 begin = 0;
    for (int value : step.inputs) {
      if (depths[value] < kMaxJoinDepth &&
          homes_.emplace(value, Home{step.value, kAbsent, axis, begin}).second) {
        depths[step.value] = std::max(depths[step.value], depths[value] + 1);
      }
      begin += dims(value)[axis];
    }
  }
  for (size_t index = 0; index < plan.outputs.size(); ++index) {
    homes_.emplace(plan.outputs[index], Home{kAbsent, static_cast<int>(index)});
  }
}

void Builder::build_step(const Step& step) {
  step_ = &step;
  now_ = step.value - request.plan.first_step();
  const Dims& wanted = dims(step.value);
  Tensor tensor;
  try {
    if (elements(wanted) == 0) {
      tensor = fresh(wanted, plain_order(static_cast<i64>(wanted.size())));
    } else {
      for (int value : step.reads()) {
        require(step.kind == "concat" || elements(dims(value)) > 0, "an input is empty");
      }
      tensor = step_kind(step.kind).build(step, *this);
      require(tensor.dims == wanted, "the result has shape ", tensor.dims, ", not ", wanted);
    }
  } catch (const std::exception& error) {
    fail(step.kind, " '", step.label, "': ", error.what());
  }
  if (tensor.place) keep_alive(tensor, step.value);
  values_[step.value] = tensor;
}

void Builder::write_output(size_t index) {
  const Tensor from = stored(request.plan.outputs[index]);
  program_->output_dims.push_back(from.dims);
  const Buffer& buffer = program_->buffers[from.place.buffer];
  const Order plain = plain_order(from.rank());
  if (buffer.kind == Buffer::Kind::output && buffer.index == index && is_dense(from, plain)) return;
  const Place place = add_buffer({Buffer::Kind::output, {}, index, nullptr});
  emit_copy(*this, from, dense_tensor(place, from.dims, plain));
}

std::unique_ptr<Program> Builder::finish() {
  std::vector<Lifetime*> lifetimes;
  for (Buffer& buffer : program_->buffers) {
    if (buffer.kind == Buffer::Kind::arena) lifetimes.push_back(&buffer.lifetime);
  }
  program_->arena_floats = place_in_arena(lifetimes);
  program_->peak_alive_floats = peak_alive(lifetimes);
  double flops = 0;
  bool large = false;
  for (const Operation& operation : program_->operations) {
    flops += operation.flops;
    large |= operation.starts_threads;
  }
  for (const auto& [value, tensor] : values_) large |= elements(tensor.dims) >= kElementsForTeam;
  program_->threads = large || flops >= kFlopsForTeam ? threads() : 1;
  return std::move(program_);
}

Place Builder::add_buffer(Buffer buffer) {
  program_->buffers.push_back(std::move(buffer));
  return {static_cast<int>(program_->buffers.size()) - 1, 0};
}

void Builder::keep_alive(const Tensor& tensor, int value) {
  int& last = program_->buffers[tensor.place.buffer].lifetime.last;
  last = std::max({last, now_, last_use_[value]});
}

Tensor Builder::stored(int value) {
  if (const auto found = values_.find(value); found != values_.end()) return found->second;
  const Plan& plan = request.plan;
  const size_t index = value, inputs = plan.input_names.size();
  Place place;
  if (index < inputs) {
    place = add_buffer({Buffer::Kind::input, {}, index, nullptr});
  } else if (value < plan.first_step()) {
    place = add_buffer({Buffer::Kind::frozen, {}, 0, nullptr});
    place.offset = plan.frozen[index - inputs].offset;
  } else {
    place = owned(constant(value).owner);
  }
  return values_[value] =
             dense_tensor(place, dims(value), plain_order(static_cast<i64>(dims(value).size())));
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
  const Tensor copy = copied(tensor, order);
  keep_alive(copy, value);
  return converted_[value] = copy;
}

Tensor Builder::copied(const Tensor& tensor, const Order& order) {
  const Tensor copy = fresh(tensor.dims, order);
  emit_copy(*this, tensor, copy);
  return copy;
}

Tensor Builder::fresh(const Dims& dims, const Order& order) {
  return dense_tensor(scratch(elements(dims)), dims, order);
}

Place Builder::scratch(i64 floats) {
  return add_buffer(
      {Buffer::Kind::arena, {round_up(elements({floats}), 16), now_, now_}, 0, nullptr});
}

std::optional<Tensor> Builder::home_of(int value, const Order& order) {
  const auto found = homes_.find(value);
  if (found == homes_.end()) return std::nullopt;
  const Home& home = found->second;
  const Dims& shape = dims(value);
  if (home.output != kAbsent) {
    if (!is_dense(dense_tensor({}, shape, plain_order(static_cast<i64>(shape.size()))), order))
      return std::nullopt;
    const size_t index = home.output;
    return dense_tensor(add_buffer({Buffer::Kind::output, {}, index, nullptr}), shape, order);
  }
  return sliced(joined_buffer(home.joined, order), home.axis, home.begin, shape[home.axis]);
}

Tensor Builder::joined_buffer(int value, const Order& order) {
  if (const auto found = joined_.find(value); found != joined_.end()) return found->second;
  const std::optional<Tensor> home = home_of(value, order);
  const Tensor tensor = home ? *home : fresh(dims(value), order);
  keep_alive(tensor, value);
  int& last = program_->buffers[tensor.place.buffer].lifetime.last;
  last = std::max(last, value - request.plan.first_step());
  return joined_[value] = tensor;
}

Tensor Builder::joined(const Order& order) {
  return step_->post.empty() ? joined_buffer(step_->value, order)
                             : fresh(dims_before_post(), order);
}

Tensor Builder::result(const Order& order, const Tensor* reusable) {
  const Dims& shape = dims_before_post();
  if (shape == dims(step_->value) && !order.empty()) {
    const std::optional<Tensor> home = home_of(step_->value, order);
    if (home && row_stride(*home, order)) return *home;
  }
  if (reusable && reusable->dims == shape && is_dense(*reusable, order) &&
      can_overwrite(*reusable)) {
    return dense_tensor(reusable->place, shape, order);
  }
  // Pixels a large power of two apart would compete for a few cache sets in our convolutions.
  const Step* reader = only_reader(step_->value);
  if (reader && reader->kind == "conv" && prefers_own_kernels(request.plan) &&
      order == channels_last(4) && shape[1] % 128 == 0) {
    return sliced(fresh({shape[0], shape[1] + 16, shape[2], shape[3]}, order), 1, 0, shape[1]);
  }
  return fresh(shape, order);
}

Tensor Builder::dense_result(const Order& order) {
  const Tensor tensor = result(order);
  return is_dense(tensor, order) ? tensor : fresh(tensor.dims, order);
}

bool Builder::can_overwrite(const Tensor& tensor) const {
  const Buffer& buffer = program_->buffers[tensor.place.buffer];
  if (buffer.kind != Buffer::Kind::arena || buffer.lifetime.last > now_) return false;
  int readers = 0;
  for (int value : step_->reads()) {
    bool reads_buffer = false;
    for (const auto* tensors : {&values_, &converted_}) {
      const auto found = tensors->find(value);
      reads_buffer |= found != tensors->end() && found->second.place.buffer == tensor.place.buffer;
    }
    readers += reads_buffer;
  }
  return readers <= 1;
}

const Step* Builder::only_reader(int value) const {
  const auto found = only_reader_.find(value);
  return found == only_reader_.end() ? nullptr : found->second;
}

Tensor Builder::defer(const Step& later) {
  const int input = step_->input(0);
  last_use_[input] = std::max(last_use_[input], later.value - request.plan.first_step());
  if (const Tensor tensor = stored(input); tensor.place) keep_alive(tensor, input);
  if (const auto copy = converted_.find(input); copy != converted_.end())
    keep_alive(copy->second, input);
  return {{}, dims(step_->value), {}};
}

Builder::Constant Builder::constant(int value) {
  if (value == kAbsent) return {};
  const Plan& plan = request.plan;
  const size_t index = value, inputs = plan.input_names.size();
  if (index < inputs) return {static_cast<const float*>(request.call.inputs[index].data), nullptr};
  const Step* step = plan.producer(value);
  if (!step) return {request.call.frozen + plan.frozen[index - inputs].offset, nullptr};
  const auto block = shared_block(text("value ", value), [&] { return evaluate(*step); });
  return {block->data(), block};
}

std::shared_ptr<Block> Builder::evaluate(const Step& step) {
  Builder inner(request, shapes_);
  for (int value : step.reads()) inner.last_use_[value] = step.value;
  inner.build_step(step);
  const Tensor& from = inner.values_[step.value];
  const auto block = std::make_shared<Block>(elements(from.dims));
  emit_copy(inner, from, dense_tensor(inner.owned(block), from.dims, plain_order(from.rank())));
  const std::unique_ptr<Program> program = inner.finish();
  program->run(request.call, Block(program->arena_floats).data());
  return block;
}

std::shared_ptr<Block> Builder::shared_block(const std::string& key,
                                             const std::function<std::shared_ptr<Block>()>& make) {
  std::shared_ptr<Block> block = request.shared.by_key[key].lock();
  if (!block) {
    block = make();
    request.shared.by_key[key] = block;
  }
  return block;
}

Place Builder::packed(const std::string& key, i64 floats, const std::function<void(float*)>& fill) {
  return owned(shared_block(text(key, ' ', floats), [&] {
    const auto block = std::make_shared<Block>(elements({floats}));
    fill(block->data());
    return block;
  }));
}

Place Builder::owned(std::shared_ptr<Block> block) {
  return add_buffer({Buffer::Kind::owned, {}, 0, std::move(block)});
}

void Builder::emit(std::string kernel, double flops,
                   std::function<void(const Frame&, const Team&)> run) {
  account(kOperationBytes);
  program_->operations.push_back({now_, std::move(kernel), flops, false, std::move(run)});
}

void Builder::emit_primitive(std::string kernel, double flops,
                             std::function<void(const Frame&)> run) {
  account(kPrimitiveBytes);
  emit(std::move(kernel), flops,
       [run = std::move(run)](const Frame& frame, const Team&) { run(frame); });
  program_->operations.back().starts_threads = true;
}

}  // namespace sx
