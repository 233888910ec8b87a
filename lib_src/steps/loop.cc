// A loop over the first axis of some sequences. Its body is the steps between these two.
//
// loop_begin takes the sequences, the first states, and whatever else the body reads. It gives each
// sequence's item, the present states, and the rest as they are.
// loop_end takes a sequence, those present states, the body's outputs and the next states. It gives
// the outputs of all rounds, stacked, and the last states.
//
// A loop without sequences has `rounds` instead, and a loop_test, which passes its values on or
// ends the loop. loop_end then takes one of those for the sequence, and rounds not run give zeros.
#include <cstring>
#include <utility>

#include "compile/builder.h"

namespace sx {
namespace {

struct LoopBegin {
  i64 sequences, states, values;
  std::string label;  // tells loops over the same values apart
  std::optional<i64> rounds;

  void declare(Fields& field) {
    field("sequences", sequences, 0);
    field("states", states, 0);
    field("values", values, 0);
    field("label", label);
    field("rounds", rounds, 1);
  }
};

struct LoopTest {
  i64 values;

  void declare(Fields& field) { field("values", values, 1); }
};

struct LoopEnd {
  i64 outputs, states;
  std::optional<i64> rounds;

  void declare(Fields& field) {
    field("outputs", outputs, 0);
    field("states", states, 0);
    field("rounds", rounds, 1);
  }
  i64 rounds_over(const Dims& sequence) const { return rounds ? *rounds : sequence[0]; }
  size_t present(i64 state) const { return 1 + state; }
  size_t given(i64 result) const { return 1 + states + result; }
};

Order plain(const Dims& dims) { return plain_order(static_cast<i64>(dims.size())); }

// Copies a round's part of a dense sequence to a dense item, or the other way.
void emit_item_copy(Builder& builder, const Tensor& from, const Tensor& to, bool from_sequence) {
  constexpr i64 kTaskBytes = 16 << 10;
  const i64 bytes = elements((from_sequence ? to : from).dims) * to.element_bytes();
  builder.emit(Operation(from_sequence ? "loop item" : "loop output")
                   .cost(bytes / 16.0)
                   .tasks(divide_up(bytes, kTaskBytes))
                   .reads(from)
                   .writes(to),
               [=](const Frame& frame, Range tasks) {
                 const i64 begin = tasks.begin * kTaskBytes, item = frame.round() * bytes;
                 std::memcpy(frame.write<char>(to) + (from_sequence ? 0 : item) + begin,
                             frame.read<char>(from) + (from_sequence ? item : 0) + begin,
                             std::min(tasks.end * kTaskBytes, bytes) - begin);
               });
}

std::vector<Dims> begin_shapes(const Step& step, const Inputs& inputs) {
  const LoopBegin& loop = step.as<LoopBegin>();
  require(loop.sequences + loop.states + loop.values == static_cast<i64>(step.inputs.size()) &&
              (loop.sequences > 0) != loop.rounds.has_value(),
          "its inputs do not fit its attributes");
  std::vector<Dims> shapes;
  for (size_t index = 0; index < step.inputs.size(); ++index) {
    Dims& dims = shapes.emplace_back(inputs[index]);
    if (static_cast<i64>(index) >= loop.sequences) continue;
    require(!dims.empty() && dims[0] == inputs[0][0], "the sequences ", inputs[0], " and ", dims,
            " differ in length");
    dims = dims.size() > 1 ? Dims(dims.begin() + 1, dims.end()) : Dims{1};  // as in MXNet
  }
  return shapes;
}

DType begin_dtype(const Step&, const Inputs& inputs, int result) { return inputs.dtype(result); }

std::vector<Tensor> build_begin(const Step& step, Builder& builder) {
  const LoopBegin& loop = step.as<LoopBegin>();
  std::vector<Tensor> results;
  for (int value : step.inputs) {
    const i64 index = static_cast<i64>(results.size());
    const Order order = plain(builder.dims(value));
    results.push_back(index < loop.sequences ? builder.dense(value, order)
                      : index < loop.sequences + loop.states
                          ? builder.copied(builder.stored(value), order)
                          : builder.stored(value));
  }
  builder.begin_loop(loop.rounds ? *loop.rounds : results[0].dims[0]);
  for (int index = 0; index < loop.sequences; ++index) {
    const Dims& dims = builder.dims(step.value + index);
    const Tensor item = builder.fresh(dims, plain(dims), results[index].type);
    emit_item_copy(builder, std::exchange(results[index], item), item, true);
  }
  return results;
}

std::vector<Dims> test_shapes(const Step& step, const Inputs& inputs) {
  const size_t values = step.as<LoopTest>().values;
  require(step.inputs.size() == values + 1, "its inputs do not fit its attributes");
  require(elements(inputs[values]) == 1, "its condition has the shape ", inputs[values]);
  std::vector<Dims> shapes;
  for (size_t index = 0; index < values; ++index) shapes.push_back(inputs[index]);
  return shapes;
}

std::vector<Tensor> build_test(const Step& step, Builder& builder) {
  builder.leave_loop_if(step.inputs.back(), false);
  std::vector<Tensor> results;
  for (int index = 0; index < step.results; ++index)
    results.push_back(builder.stored(step.input(index)));
  return results;
}

std::vector<Dims> end_shapes(const Step& step, const Inputs& inputs) {
  const LoopEnd& loop = step.as<LoopEnd>();
  require(step.inputs.size() == loop.given(loop.outputs + loop.states) &&
              (loop.rounds || !inputs[0].empty()),
          "its inputs do not fit its attributes");
  std::vector<Dims> shapes;
  for (i64 output = 0; output < loop.outputs; ++output) {
    Dims& dims = shapes.emplace_back(inputs[loop.given(output)]);
    dims.insert(dims.begin(), loop.rounds_over(inputs[0]));
  }
  for (i64 state = 0; state < loop.states; ++state) {
    const size_t present = loop.present(state), next = loop.given(loop.outputs + state);
    require(inputs[next] == inputs[present] && inputs.dtype(next) == inputs.dtype(present),
            "a state of ", dtype_name(inputs.dtype(present)), ' ', inputs[present], " becomes ",
            dtype_name(inputs.dtype(next)), ' ', inputs[next]);
    shapes.push_back(inputs[next]);
  }
  return shapes;
}

DType end_dtype(const Step& step, const Inputs& inputs, int result) {
  return inputs.dtype(step.as<LoopEnd>().given(result));
}

// Only a buffer that loop_begin made for a state may be overwritten.
bool is_state(const Plan& plan, int value) {
  const Step* begin = plan.producer(value);
  if (!begin || begin->kind != "loop_begin") return false;
  const LoopBegin& loop = begin->as<LoopBegin>();
  const i64 state = value - begin->value - loop.sequences;
  return state >= 0 && state < loop.states;
}

std::vector<Tensor> build_end(const Step& step, Builder& builder) {
  const LoopEnd& loop = step.as<LoopEnd>();
  require(builder.rounds() > 0 && builder.rounds() == loop.rounds_over(builder.dims(step.input(0))),
          "it does not end the loop that is open");
  std::vector<Tensor> results;
  std::vector<Place> stacks;
  for (int output = 0; output < loop.outputs; ++output) {
    const int value = step.input(loop.given(output));
    const Tensor item = builder.dense(value, plain(builder.dims(value)));
    const Dims& dims = builder.dims(step.value + output);
    results.push_back(builder.fresh(dims, plain(dims), item.type));
    stacks.push_back(results.back().place);
    if (loop.rounds) builder.clear_before_loop(results.back());
    emit_item_copy(builder, item, results.back(), false);
  }
  for (i64 state = 0; state < loop.states; ++state) {
    const int value = step.input(loop.present(state));
    require(is_state(builder.request.plan, value), "value ", value, " is no loop's state");
    results.push_back(builder.stored(value));
  }
  // A next state that is a view of a present one must be saved before any is overwritten.
  std::vector<Tensor> next;
  for (i64 result = loop.outputs; result < step.results; ++result) {
    const Tensor tensor = builder.stored(step.input(loop.given(result)));
    const auto shares = [&](const Tensor& each) {
      return each.place.buffer == tensor.place.buffer;
    };
    const bool is_view = std::any_of(results.begin(), results.end(), shares);
    next.push_back(is_view ? builder.copied(tensor, plain(tensor.dims)) : tensor);
  }
  for (i64 state = 0; state < loop.states; ++state)
    emit_copy(builder, next[state], results[loop.outputs + state]);
  builder.end_loop(stacks);
  return results;
}

const Declared<LoopBegin> kBegin("loop_begin", {"value:any...", begin_dtype}, begin_shapes,
                                 build_begin);
const Declared<LoopTest> kTest("loop_test", {"value:any...", begin_dtype}, test_shapes, build_test);
const Declared<LoopEnd> kEnd("loop_end", {"value:any...", end_dtype}, end_shapes, build_end);

}  // namespace
}  // namespace sx
