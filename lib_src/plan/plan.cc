#include "plan/plan.h"

#include <algorithm>

#include "plan/kind.h"

namespace sx {
namespace {

constexpr i64 kFormat = 3;
constexpr size_t kMaxPlanBytes = 64 << 20;
constexpr int kMaxValues = 1'000'000;
// Constants are evaluated recursively; a longer derivation runs on every call instead.
constexpr int kMaxConstantDepth = 64;

#define SX_COUNT(name) +1
constexpr int kBinaryFunctions = 0 SX_BINARY_FUNCTIONS(SX_COUNT);
#undef SX_COUNT

constexpr std::pair<const char*, FusedOps Step::*> kChains[] = {{"pre", &Step::pre},
                                                                {"post", &Step::post},
                                                                {"inner", &Step::inner},
                                                                {"middle", &Step::middle},
                                                                {"folded", &Step::folded}};

// In the order of kernels::Fn.
const std::vector<const char*>& function_names() {
#define SX_NAME(name) #name,
  static const auto* const kNames =
      new std::vector<const char*>{SX_BINARY_FUNCTIONS(SX_NAME) SX_UNARY_FUNCTIONS(SX_NAME)};
#undef SX_NAME
  return *kNames;
}

FusedOp parse_op(const Json& json, int values) {
  Fields field(json);
  FusedOp op;
  std::optional<float> a, b;
  std::optional<i64> operand;
  field("fn", op.fn, function_names());
  field("a", a);
  field("b", b);
  field("operand", operand, 0, values - 1);
  field("axis", op.axis);
  field("strict", op.strict);
  field.finish();
  require(!operand || static_cast<int>(op.fn) < kBinaryFunctions, json["fn"].string(),
          " takes no operand");
  op.a = a.value_or(0.f);
  op.b = b.value_or(0.f);
  op.operand = static_cast<int>(operand.value_or(kAbsent));
  return op;
}

void parse_inputs(const Json& list, Step& step) {
  for (const Json& input : list.items()) {
    step.inputs.push_back(input.null() ? kAbsent
                                       : static_cast<int>(input.integer(0, step.value - 1)));
  }
  const Kind& kind = *step.declared;
  require(kind.repeats_input || step.inputs.size() <= kind.inputs.size(), "it takes at most ",
          kind.inputs.size(), " inputs");
  for (size_t index = 0; index < std::max(step.inputs.size(), kind.inputs.size()); ++index) {
    if (!kind.input(index).optional) step.input(index);
  }
}

void parse_chains(Fields& field, Step& step) {
  for (const auto& [name, chain] : kChains) {
    const std::vector<Json>& ops = field.optional(name).items();
    const std::vector<std::string>& applied = step.declared->chains;
    require(ops.empty() || std::count(applied.begin(), applied.end(), name), "it has no chain '",
            name, "'");
    require(ops.size() <= kernels::kMaxFusedOps, "it has too many fused functions");
    for (const Json& op : ops) (step.*chain).push_back(parse_op(op, step.value));
  }
}

Step parse_step(const Json& json, int index, int value) {
  Fields field(json);
  Step step;
  std::vector<std::string> nodes;
  field("kind", step.kind);
  field("nodes", nodes);
  step.label = nodes.empty() ? step.kind : nodes[0];
  step.index = index;
  step.value = value;
  try {
    step.declared = find_kind(step.kind);
    require(step.declared != nullptr, "this release has no such step; upgrade subgraph_ext");
    step.attributes = step.declared->parse(field.optional("attrs"));
    parse_inputs(field.optional("inputs"), step);
    parse_chains(field, step);
    std::optional<i64> results;
    field("results", results, 1, step.declared->several_results ? kMaxValues : 1);
    step.results = static_cast<int>(results.value_or(1));
    field.finish();
  } catch (const std::runtime_error& error) {
    fail(step.kind, " '", step.label, "': ", error.what());
  }
  return step;
}

void parse_options(const Json& json, Plan& plan) {
  Fields field(json);
  field("layout", plan.layout, Fields::Names{"auto", "nhwc", "blocked"});
  field("winograd", plan.winograd);
  field("tuned", plan.tuned);
  plan.threads = static_cast<int>(field.required("threads").integer(0, 1024));
  field.finish();
}

void add_input(const Json& json, Plan& plan) {
  Fields field(json);
  field("name", plan.input_names.emplace_back());
  plan.constant.push_back(field.optional("weight").flag());
  field.finish();
}

void add_tensor(const Json& json, Plan& plan) {
  Fields field(json);
  std::optional<std::string> name;
  FrozenTensor& tensor = plan.frozen.emplace_back();
  field("name", name);
  field("offset", tensor.offset, 0, kMaxElements);
  field("shape", tensor.dims, 0);
  if (field.optional("int8").flag()) tensor.dtype = kInt8;  // the first spelling of the next field
  std::optional<std::string> dtype;
  field("dtype", dtype);
  for (DType stored : {kInt8, kFloat16}) {
    if (dtype == dtype_name(stored)) tensor.dtype = stored;
  }
  require(!dtype || dtype == dtype_name(tensor.dtype), "this release has no weights of dtype '",
          dtype.value_or(""), "'; upgrade subgraph_ext");
  plan.constant.push_back(true);
  field.finish();
}

}  // namespace

int Step::input(size_t index) const {
  require(has(index), "input ", index, " is missing");
  return inputs[index];
}

std::vector<int> Step::reads() const {
  std::vector<int> values = inputs;
  for (const auto& [name, chain] : kChains) {
    for (const FusedOp& op : this->*chain) values.push_back(op.operand);
  }
  values.erase(std::remove(values.begin(), values.end(), kAbsent), values.end());
  return values;
}

Plan::Plan(std::string_view source) {
  require(source.size() <= kMaxPlanBytes, "the plan is larger than ", kMaxPlanBytes, " bytes");
  const Json json = Json::parse(source);
  Fields field(json);
  const i64 format = field.required("format").integer(1);
  require(format <= kFormat, "the plan has format ", format, ", newer than this release's ",
          kFormat, "; upgrade subgraph_ext");
  require(format == 1 || json.strict(), "the plan holds Infinity or NaN, which JSON does not have");
  inputs_as_float = format == 1;
  parse_options(field.required("options"), *this);
  for (const Json& input : field.optional("inputs").items()) add_input(input, *this);
  for (const Json& tensor : field.optional("tensors").items()) add_tensor(tensor, *this);
  add_steps(field.optional("steps"));
  for (i64 value : field.required("outputs").integers(0, values() - 1))
    outputs.push_back(static_cast<int>(value));
  field.finish();
}

void Plan::add_steps(const Json& list) {
  std::vector<int> depths(constant.size());
  for (const Json& item : list.items()) {
    const Step& step =
        steps.emplace_back(parse_step(item, static_cast<int>(steps.size()), values()));
    require(values() + step.results <= kMaxValues, "the plan has more than ", kMaxValues,
            " values");
    // What changes from round to round, or from call to call, is no constant, whatever it is made
    // from.
    const bool varies =
        step.kind == "loop_begin" || step.kind == "branch_begin" || step.kind == "sample";
    int depth = varies ? kMaxConstantDepth + 1 : 1;
    for (int value : step.reads()) {
      depth = std::max(depth, constant[value] ? depths[value] + 1 : kMaxConstantDepth + 1);
    }
    depths.insert(depths.end(), step.results, depth);
    constant.insert(constant.end(), step.results, depth <= kMaxConstantDepth);
    producers_.insert(producers_.end(), step.results, step.index);
  }
}

}  // namespace sx
