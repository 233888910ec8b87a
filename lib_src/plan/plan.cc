#include "plan/plan.h"

#include <algorithm>
#include <map>

namespace sx {
namespace {

constexpr i64 kFormat = 1;
constexpr size_t kMaxPlanBytes = 64 << 20;
// Constants are evaluated recursively; a longer derivation runs on every call instead.
constexpr int kMaxConstantDepth = 64;

Link parse_link(const Json& json, int values) {
#define SX_ENTRY(name) {#name, kernels::Fn::name},
  static const std::map<std::string, kernels::Fn> kFunctions = {SX_BINARY_FUNCTIONS(SX_ENTRY)
                                                                    SX_UNARY_FUNCTIONS(SX_ENTRY)};
#undef SX_ENTRY
  const auto found = kFunctions.find(json["fn"].string());
  require(found != kFunctions.end(), "unknown function '", json["fn"].string(), "'");
  Link link;
  link.fn = found->second;
  if (!json["a"].null()) link.a = json["a"].real();
  if (!json["b"].null()) link.b = json["b"].real();
  if (!json["operand"].null())
    link.operand = static_cast<int>(json["operand"].integer(0, values - 1));
  if (!json["axis"].null()) link.axis = json["axis"].integer();
  return link;
}

Links parse_links(const Json& json, int values) {
  require(json.items().size() <= kernels::kMaxLinks, "a step has too many fused functions");
  Links links;
  for (const Json& item : json.items()) links.push_back(parse_link(item, values));
  return links;
}

Step parse_step(const Json& json, int value) {
  Step step;
  step.kind = json["kind"].string();
  step.label = json["nodes"].items().empty() ? step.kind : json["nodes"].items()[0].string();
  for (const Json& input : json["inputs"].items()) {
    step.inputs.push_back(input.null() ? kAbsent : static_cast<int>(input.integer(0, value - 1)));
  }
  step.attrs = json["attrs"];
  step.pre = parse_links(json["pre"], value);
  step.post = parse_links(json["post"], value);
  step.inner = parse_links(json["inner"], value);
  step.middle = parse_links(json["middle"], value);
  step.value = value;
  return step;
}

void parse_options(const Json& options, Plan& plan) {
  const std::string& layout = options["layout"].string();
  require(layout == "auto" || layout == "nhwc" || layout == "blocked", "unknown layout ", layout);
  if (layout != "auto") plan.layout = layout == "nhwc" ? Layout::nhwc : Layout::blocked;
  plan.winograd = options["winograd"].flag();
  plan.tuned = options["tuned"].flag();
  plan.threads = static_cast<int>(options["threads"].integer(0, 1024));
}

}  // namespace

int Step::input(size_t index) const {
  require(has(index), "input ", index, " is missing");
  return inputs[index];
}

std::vector<int> Step::reads() const {
  std::vector<int> values = inputs;
  for (const Links* links : {&pre, &post, &inner, &middle}) {
    for (const Link& link : *links) values.push_back(link.operand);
  }
  values.erase(std::remove(values.begin(), values.end(), kAbsent), values.end());
  return values;
}

Plan::Plan(std::string_view source) {
  require(source.size() <= kMaxPlanBytes, "the plan is larger than ", kMaxPlanBytes, " bytes");
  const Json json = Json::parse(source);
  const i64 format = json["format"].integer(1);
  require(format == kFormat, "the plan has format ", format, ", newer than this release's ",
          kFormat, "; upgrade subgraph_ext");
  parse_options(json["options"], *this);
  for (const Json& input : json["inputs"].items()) {
    input_names.push_back(input["name"].string());
    constant.push_back(input["weight"].flag());
  }
  for (const Json& tensor : json["tensors"].items()) {
    frozen.push_back({tensor["offset"].integer(0, kMaxElements), tensor["shape"].integers(0)});
    constant.push_back(true);
  }
  std::vector<int> depths(constant.size());
  for (const Json& item : json["steps"].items()) {
    steps.push_back(parse_step(item, values()));
    int depth = 1;
    for (int value : steps.back().reads()) {
      depth = std::max(depth, constant[value] ? depths[value] + 1 : kMaxConstantDepth + 1);
    }
    depths.push_back(depth);
    constant.push_back(depth <= kMaxConstantDepth);
  }
  for (i64 value : json["outputs"].integers(0, values() - 1))
    outputs.push_back(static_cast<int>(value));
}

}  // namespace sx
