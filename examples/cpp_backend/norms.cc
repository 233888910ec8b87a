// A backend that freezes weights with no Python of its own. It folds each BatchNorm's two args and
// two aux states into three numbers for each channel, which are saved in their place.
#include <cmath>

#include "compile_hook.h"
#include "mxnet/lib_api.h"

namespace {

using namespace mxnet::ext;
using Strings = std::unordered_map<std::string, std::string>;

struct Channel {
  float mean, scale, shift;
};

std::string attribute(const Node& node, const char* key, const char* otherwise) {
  const auto found = node.attrs.find(key);
  return found == node.attrs.end() ? otherwise : found->second;
}

bool is_true(const std::string& text) { return text == "True" || text == "true" || text == "1"; }

// Each has a colour of its own, so that a region is one node.
MXReturnValue supported_ops(const Graph* graph, std::vector<int>* colours, const Strings&) {
  for (size_t index = 0; index < graph->size(); ++index) {
    const Node& node = *graph->getNode(index);
    if (node.op == "BatchNorm" && attribute(node, "axis", "1") == "1" &&
        !is_true(attribute(node, "output_mean_var", "0")))
      colours->at(index) = static_cast<int>(index);
  }
  return MX_SUCCESS;
}

MXReturnValue review(const Graph* region, int, bool* accept, const Strings&, Strings* attrs) {
  const Node& norm = *region->outputs[0].node;
  (*attrs)["eps"] = attribute(norm, "eps", "0.001");
  (*attrs)["fix_gamma"] = attribute(norm, "fix_gamma", "1");
  *accept = region->outputs.size() == 1;
  return MX_SUCCESS;
}

class Norm : public CustomStatefulOp {
 public:
  MXReturnValue Forward(std::vector<MXTensor>* inputs, std::vector<MXTensor>* outputs,
                        const OpResource&) override {
    MXTensor &data = inputs->front(), &artifact = inputs->back();
    const int64_t count = data.shape.at(1), size = data.size();
    const size_t needed = SUBGRAPH_EXT_ARTIFACT_OFFSET + count * sizeof(Channel);
    if (inputs->size() != 2 || artifact.size() * sizeof(float) != needed) {
      MX_ERROR_MSG << "the frozen parameter does not fit the input" << std::endl;
      return MX_FAIL;
    }
    const auto* channels =
        reinterpret_cast<const Channel*>(artifact.data<char>() + SUBGRAPH_EXT_ARTIFACT_OFFSET);
    const float* in = data.data<float>();
    float* out = outputs->at(0).data<float>();
    const int64_t pixels = size ? size / data.shape[0] / count : 0;
    for (int64_t i = 0; i < size; ++i) {
      const Channel& channel = channels[i / pixels % count];
      out[i] = (in[i] - channel.mean) * channel.scale + channel.shift;
    }
    return MX_SUCCESS;
  }
};

MXReturnValue create(const Strings&, const MXContext&, const std::vector<std::vector<unsigned>>&,
                     const std::vector<int>, CustomStatefulOp** state) {
  *state = CustomStatefulOp::create<Norm>();
  return MX_SUCCESS;
}

}  // namespace

SUBGRAPH_EXT_COMPILE(norms, region) {
  if (region->input_count != 5) return "it reads one tensor twice";
  const float* values[5];
  for (int index = 0; index < 5; ++index) {
    SubgraphExtInput& input = region->inputs[index];
    if (input.dtype != kFloat32) return "it is not float32";
    if (index > 0 && !input.data) return "its weights are not constants";
    values[index] = static_cast<const float*>(input.data);
    input.consumed = index > 0;
  }
  Strings attrs;
  for (const char* const* pair = region->attributes; *pair; pair += 2) attrs[pair[0]] = pair[1];
  const double eps = std::atof(attrs["eps"].c_str());
  const auto [data, gamma, beta, mean, variance] = values;
  for (int64_t c = 0; c < region->inputs[1].shape[0]; ++c) {
    const double scale =
        (is_true(attrs["fix_gamma"]) ? 1 : gamma[c]) / std::sqrt(variance[c] + eps);
    const Channel channel{mean[c], static_cast<float>(scale), beta[c]};
    region->write(&channel, sizeof channel);
  }
  return nullptr;
}

REGISTER_OP(_norm).setIsSubgraphOp().setCreateOpState(create, "cpu");

REGISTER_PARTITIONER(norms)
    .addStrategy("folded", "_norm")
    .setSupportedOps("folded", supported_ops)
    .setReviewSubgraph("folded", review);
