#include <algorithm>
#include <set>

#include <absl/strings/str_split.h>

#include "base/text.h"
#include "model/onnx/interpreter.h"
#include "model/onnx/messages.h"

namespace lockstep::model::onnx {
namespace {

using Names = std::set<std::string>;

Array ArrayOf(const TensorProto& tensor) {
  return {{tensor.dims().begin(), tensor.dims().end()},
          !IsFloat(tensor),
          std::make_shared<std::vector<double>>(ElementsOf<double>(tensor))};
}

Graph GraphOf(const GraphProto& graph, const Names& state);

Attribute AttributeOf(const AttributeProto& given) {
  if (given.has_t()) return {ArrayOf(given.t())};
  std::vector<double> numbers(given.ints().begin(), given.ints().end());
  numbers.insert(numbers.end(), given.floats().begin(), given.floats().end());
  const bool integer = given.type() == AttributeProto::INT || given.type() == AttributeProto::INTS;
  const bool single = given.type() == AttributeProto::INT || given.type() == AttributeProto::FLOAT;
  if (single) numbers = {integer ? static_cast<double>(given.i()) : given.f()};
  return {{single ? Shape() : Shape{std::ssize(numbers)}, integer,
           std::make_shared<std::vector<double>>(numbers)},
          given.s(),
          given.has_g() ? std::make_shared<Graph>(GraphOf(given.g(), {})) : nullptr};
}

Graph GraphOf(const GraphProto& graph, const Names& state) {
  Graph plain;
  for (const TensorProto& tensor : graph.initializer()) {
    if (!state.contains(tensor.name())) plain.constants[tensor.name()] = ArrayOf(tensor);
  }
  for (const NodeProto& given : graph.node()) {
    Require(AllOperators().contains(given.op_type()) && given.output_size() > 0,
            "has a node that cannot be run: ", Quoted(given.op_type()));
    Node& node = plain.nodes.emplace_back(Node{given.op_type(),
                                               given.name(),
                                               {given.input().begin(), given.input().end()},
                                               {given.output().begin(), given.output().end()}});
    // So that a first input can always be asked for.
    if (node.inputs.empty()) node.inputs.emplace_back();
    for (const AttributeProto& attribute : given.attribute())
      node.attributes[attribute.name()] = AttributeOf(attribute);
  }
  for (const auto& output : graph.output()) plain.outputs.push_back(output.name());
  Require(!plain.outputs.empty(), "has no output");
  return plain;
}

Names Listed(const ModelProto& model, std::string_view key) {
  const std::vector<std::string> lines = LinesUnder(model, key);
  return {lines.begin(), lines.end()};
}

void CheckName(const std::string& name) {
  Require(Printable(name) == name && !name.starts_with("optimizer.") && name != "__metadata__",
          "a weight cannot be named ", Quoted(name));
}

void FindInput(const GraphProto& graph, OnnxModel& program) {
  for (const auto& input : graph.input()) {
    if (program.tensors.contains(input.name()) || program.graph.constants.contains(input.name()))
      continue;
    Require(program.input.empty(), "has the inputs ", Quoted(program.input), " and ",
            Quoted(input.name()), ", but a classifier has one");
    program.input = input.name();
    TensorProto like;
    like.set_data_type(input.type().tensor_type().elem_type());
    Require(IsFloat(like), "its input ", Quoted(input.name()), " is not of floating-point numbers");
    for (const auto& size : input.type().tensor_type().shape().dim()) {
      program.input_shape.push_back(std::clamp<int64_t>(size.dim_value(), 0, 1 << 30));
    }
  }
}

}  // namespace

std::vector<std::string> LinesUnder(const ModelProto& model, std::string_view key) {
  for (const auto& entry : model.metadata_props()) {
    if (entry.key() == key) return absl::StrSplit(entry.value(), '\n', absl::SkipEmpty());
  }
  return {};
}

bool IsStandardDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

int64_t OpsetOf(const ModelProto& model) {
  int64_t opset = 0;
  for (const auto& set : model.opset_import()) {
    if (IsStandardDomain(set.domain())) opset = set.version();
  }
  return opset;
}

OnnxModel ProgramOf(const ModelProto& model) {
  const Names state = Listed(model, kStateKey);
  const Names frozen = Listed(model, kFrozenKey);
  OnnxModel program = {GraphOf(model.graph(), state), OpsetOf(model)};

  for (const TensorProto& tensor : model.graph().initializer()) {
    const std::string& name = tensor.name();
    if (!state.contains(name)) continue;
    CheckName(name);
    Require(tensor.dims_size() <= 16 &&
                std::ranges::all_of(tensor.dims(), [](int64_t size) { return size > 0; }),
            "the weight ", Quoted(name), " is empty");
    program.tensors[name] = {.name = name,
                             .shape = {tensor.dims().begin(), tensor.dims().end()},
                             .frozen = frozen.contains(name)};
  }
  for (const Node& node : program.graph.nodes) {
    for (size_t i = 3; node.op == "BatchNormalization" && i < node.inputs.size(); ++i) {
      if (program.tensors.contains(node.inputs[i])) program.tensors[node.inputs[i]].trained = false;
    }
  }
  program.kept = LinesUnder(model, kKeptKey);
  std::ranges::for_each(program.kept, CheckName);
  int64_t aliased = 0;
  for (const std::string& line : LinesUnder(model, kAliasesKey)) {
    const auto [entry, is_new] = program.aliases.insert(
        std::pair<std::string, std::string>(absl::StrSplit(line, absl::MaxSplits('\t', 1))));
    CheckName(entry->first);
    if (program.tensors.contains(entry->second))
      aliased += ops::Elements(program.tensors[entry->second].shape);
    Require(aliased < int64_t{1} << 31, "has too many copies of its tensors");
  }
  program.classes = LinesUnder(model, "classes");
  FindInput(model.graph(), program);
  return program;
}

}  // namespace lockstep::model::onnx
