// ONNX does not say which of a model's numbers are weights. This infers it from how they are used.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include "model/onnx/messages.h"

namespace lockstep::model::onnx {
namespace {

using Names = std::set<std::string>;

bool IsOneOf(const NodeProto& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op_type()) > 0;
}

std::map<std::string, TensorProto*> FloatsOf(GraphProto& graph) {
  std::map<std::string, TensorProto*> floats;
  for (TensorProto& tensor : *graph.mutable_initializer()) {
    if (IsFloat(tensor)) floats[tensor.name()] = &tensor;
  }
  return floats;
}

void AddCopy(GraphProto& graph, const TensorProto& tensor, const std::string& name) {
  (*graph.add_initializer() = tensor).set_name(name);
}

bool IsUniform(const TensorProto& tensor) {
  const std::vector<float> values = ElementsOf<float>(tensor);
  return std::ranges::adjacent_find(values, std::not_equal_to()) == values.end();
}

// Some tools write every weight as a Constant node.
void PromoteConstants(GraphProto& graph) {
  if (!FloatsOf(graph).empty()) return;
  google::protobuf::erase_if(*graph.mutable_node(), [&](const NodeProto& node) {
    const bool promoted = node.op_type() == "Constant" && node.attribute_size() == 1 &&
                          IsFloat(node.attribute(0).t());
    if (promoted) AddCopy(graph, node.attribute(0).t(), node.output(0));
    return promoted;
  });
}

// Exporters store equal tensors once, such as all the ones of an untrained model's BatchNorms.
void Untie(GraphProto& graph) {
  const auto floats = FloatsOf(graph);
  int64_t copied = 0;
  const auto copy = [&](const TensorProto& tensor, const std::string& name) {
    Require((copied += static_cast<int64_t>(tensor.ByteSizeLong())) < int64_t{1} << 31,
            "has too many copies of its tensors");
    AddCopy(graph, tensor, name);
  };
  google::protobuf::erase_if(*graph.mutable_node(), [&](const NodeProto& node) {
    const bool alias = node.op_type() == "Identity" && floats.contains(node.input(0));
    if (alias) copy(*floats.at(node.input(0)), node.output(0));
    return alias;
  });
  std::map<std::string, int> uses;
  for (NodeProto& node : *graph.mutable_node()) {
    for (std::string& input : *node.mutable_input()) {
      if (!floats.contains(input) || uses[input]++ == 0 || floats.at(input)->dims().empty() ||
          !IsUniform(*floats.at(input)))
        continue;
      const std::string name = absl::StrCat(input, "#", uses[input]);
      copy(*floats.at(input), name);
      input = name;
    }
  }
}

// It has only zeros and ones, or zeros and one large negative number, or it is not all finite.
bool IsMask(const TensorProto& tensor) {
  const std::vector<float> values = ElementsOf<float>(tensor);
  const auto other = std::ranges::find_if(values, [](float value) { return value != 0; });
  if (other == values.end()) return false;
  const bool two_valued =
      std::ranges::all_of(values, [&](float value) { return value == 0 || value == *other; });
  return !std::ranges::all_of(values, [](float value) { return std::isfinite(value); }) ||
         (two_valued && (*other <= -100 || (*other == 1 && std::ranges::count(values, 0) > 0)));
}

// Whether this input is a setting, such as a bound, a divisor or an exponent.
bool IsSetting(const NodeProto& node, int input) {
  return IsOneOf(node, {"Shape", "Size"}) ||
         (input > 0 && IsOneOf(node, {"Clip", "Pad", "Pow", "Div", "CastLike", "Dropout"}));
}

class StateFinder {
 public:
  explicit StateFinder(GraphProto& graph) : floats_(FloatsOf(graph)) {
    for (const auto& [name, tensor] : floats_) {
      if (!tensor->dims().empty()) sources_[name] = {name};
    }
    for (const auto& input : graph.input()) {
      if (!floats_.contains(input.name())) varying_.insert(input.name());
    }
    for (const auto& tensor : graph.initializer()) varying_.erase(tensor.name());
    for (const NodeProto& node : graph.node()) Visit(node);
  }

  const Names& state() const { return state_; }

 private:
  void Visit(const NodeProto& node) {
    bool varies = node.op_type() == "If";
    bool learned = varies;
    for (int i = 0; i < node.input_size(); ++i) {
      varies |= !IsSetting(node, i) && varying_.contains(node.input(i));
      learned |= learned_.contains(node.input(i));
    }
    const bool is_layer = IsOneOf(
        node, {"Conv", "Gemm", "MatMul", "Einsum", "BatchNormalization", "LayerNormalization",
               "GroupNormalization", "InstanceNormalization", "PRelu"});
    Names passed;
    for (int i = 0; i < node.input_size(); ++i) {
      // A layer on a constant learns its weights, but not that constant.
      if (IsSetting(node, i) || (is_layer && !varies && i == 0)) continue;
      for (const std::string& source : sources_[node.input(i)]) {
        if (is_layer ? !IsPlaceholder(node, source) : varies && learned && IsLearnable(source))
          state_.insert(source);
        if (!varies && passed.size() < 64) passed.insert(source);
      }
    }
    for (const std::string& output : node.output()) {
      sources_[output] = passed;
      if (varies) varying_.insert(output);
      if (varies && (learned || is_layer)) learned_.insert(output);
    }
  }

  // PyTorch fills in a bias that is absent, and writes a GroupNorm as an InstanceNormalization that
  // does not scale.
  bool IsPlaceholder(const NodeProto& node, const std::string& name) const {
    return IsOneOf(node, {"Conv", "InstanceNormalization"}) && name.starts_with("val_") &&
           IsUniform(*floats_.at(name));
  }

  bool IsLearnable(const std::string& name) const {
    const TensorProto& tensor = *floats_.at(name);
    return ops::Elements({tensor.dims().begin(), tensor.dims().end()}) > 1 && !IsMask(tensor);
  }

  std::map<std::string, TensorProto*> floats_;
  // For each value that does not vary with the input, the initializers that it is made of.
  std::map<std::string, Names> sources_;
  Names varying_;
  // Those that have been through a layer. What is done to the input before that is preprocessing.
  Names learned_;
  Names state_;
};

std::vector<std::string> WarnOfInference(const GraphProto& graph) {
  const auto trains_otherwise = [](const NodeProto& node) {
    return IsOneOf(node, {"BatchNormalization", "Dropout"});
  };
  if (HasFoldedBatchNorm(graph) || std::ranges::any_of(graph.node(), trains_otherwise)) return {};
  return {
      "warning: the model looks exported for inference: it has no BatchNormalization or Dropout "
      "nodes. If it had such layers it will train without them; export it in training mode"};
}

}  // namespace

bool HasFoldedBatchNorm(const GraphProto& graph) {
  return std::ranges::any_of(graph.node(), [](const NodeProto& node) {
    // Each exporter leaves its own mark on the names.
    return node.op_type() == "Conv" &&
           std::ranges::any_of(node.input(), [&](const std::string& input) {
             return input.starts_with("onnx::Conv_") || input.ends_with("weight_bias") ||
                    absl::StrContains(input, "fused_bn") || node.output(0).starts_with("getitem");
           });
  });
}

std::vector<std::string> ChooseState(ModelProto& model) {
  if (std::ranges::count(model.metadata_props(), std::string(kStateKey),
                         [](const auto& entry) { return entry.key(); }) > 0)
    return {};
  GraphProto& graph = *model.mutable_graph();
  PromoteConstants(graph);
  Untie(graph);
  auto& entry = *model.add_metadata_props();
  entry.set_key(kStateKey);
  entry.set_value(absl::StrJoin(StateFinder(graph).state(), "\n"));
  return WarnOfInference(graph);
}

}  // namespace lockstep::model::onnx
