#include "model/onnx/interpreter.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "model/network.h"

namespace lockstep::model::onnx {
namespace {

// "/layer1/0/conv1/Conv" is in the module "layer1.0.conv1".
std::string LayerOf(const Node& node) {
  std::string name = node.name.empty() ? node.outputs[0] : node.name;
  if (name.starts_with('/') && name.rfind('/') > 0) name = name.substr(1, name.rfind('/') - 1);
  return Printable(name.substr(0, 200));
}

bool StartsByMovingChannels(const OnnxModel& program) {
  return std::ranges::any_of(program.graph.nodes, [&](const Node& node) {
    const auto order = node.attributes.find("perm");
    return node.op == "Transpose" && node.inputs[0] == program.input &&
           order != node.attributes.end() &&
           *order->second.numbers.values == std::vector<double>{0, 3, 1, 2};
  });
}

void DeclareKept(const OnnxModel& program, Network& network) {
  for (const std::string& name : program.kept) {
    if (program.tensors.contains(name)) network.Declare(program.tensors.at(name));
    if (!program.graph.constants.contains(name)) continue;
    const Array& array = program.graph.constants.at(name);
    FixedTensor fixed = {name, array.shape};
    array.integer ? fixed.integers.assign(array.values->begin(), array.values->end())
                  : fixed.floats.assign(array.values->begin(), array.values->end());
    network.Declare(std::move(fixed));
  }
}

// The images, in whichever of the usual forms the file wants them.
Tensor AsInput(const OnnxModel& program, const Tensor& images) {
  const Shape& wanted = program.input_shape;
  const auto fits = [&](const Tensor& x) {
    return wanted.empty() ||
           (wanted.size() == x.shape.size() &&
            std::equal(wanted.begin() + 1, wanted.end(), x.shape.begin() + 1,
                       [](int64_t want, int64_t size) { return want == 0 || want == size; }));
  };
  std::vector<Tensor> forms = {images, Permute(images, {0, 2, 3, 1}), Flatten(images)};
  if (StartsByMovingChannels(program)) std::swap(forms[0], forms[1]);
  if (images[1] == 1) forms.push_back(Reshape(images, {images[0], images[2], images[3]}));
  if (const auto form = std::ranges::find_if(forms, fits); form != forms.end()) return *form;
  throw ShapeError("takes samples of ", ops::ToString(Shape(wanted.begin() + 1, wanted.end())),
                   ", but after their transforms the data's are ", images[1], "x", images[2], "x",
                   images[3]);
}

// The value that the output is the probabilities of, and that operator; or the output, and "".
std::pair<std::string, std::string> FindLogits(const Interpreter& run, const std::string& output,
                                               bool loss_has_sigmoid) {
  const std::set<std::string_view> relabelling = {"Identity", "Reshape", "Flatten", "Squeeze",
                                                  "Cast"};
  for (const Node* node = run.ProducerOf(output); node != nullptr;
       node = run.ProducerOf(node->inputs[0])) {
    if (node->op == "Softmax" || node->op == "LogSoftmax") return {node->inputs[0], node->op};
    if (node->op == "Sigmoid" && loss_has_sigmoid) return {node->inputs[0], node->op};
    const Node* before = node->op == "Log" ? run.ProducerOf(node->inputs[0]) : nullptr;
    if (before != nullptr && before->op == "Softmax") return {before->inputs[0], "LogSoftmax"};
    if (!relabelling.contains(node->op)) break;
  }
  return {output, ""};
}

}  // namespace

const Operators& AllOperators() {
  static const Operators all = [] {
    Operators operators = ShapeOperators();
    operators.merge(ArithmeticOperators());
    operators.merge(LayerOperators());
    return operators;
  }();
  return all;
}

void Interpreter::Run(const Graph& graph) {
  for (const auto& [name, array] : graph.constants)
    Bind(name, {array.shape, array.integer, array.values});
  for (const Node& node : graph.nodes) {
    network().Enter(LayerOf(node));
    Within(absl::StrCat(node.op, " ", Quoted(node.name.empty() ? node.outputs[0] : node.name)),
           [&] {
             SymbolicValue result = AllOperators().at(node.op)({*this, node});
             Require(!values_.contains(node.outputs[0]), "writes a value that there is already");
             Bind(node.outputs[0], std::move(result));
           });
    producers_[node.outputs[0]] = &node;
  }
}

const SymbolicValue& Interpreter::Value(const std::string& name) {
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  const auto tensor = program_.tensors.find(name);
  Require(tensor != program_.tensors.end(), "needs ", Quoted(name),
          ", which no earlier node gives, or only as a side result that is not supported");
  return values_[name] = {.shape = tensor->second.shape,
                          .tensor = network().Declare(tensor->second)};
}

const Node* Interpreter::ProducerOf(const std::string& name) const {
  const auto found = producers_.find(name);
  return found == producers_.end() ? nullptr : found->second;
}

const SymbolicValue& Call::operator[](size_t input) const {
  Require(Has(input), "lacks its input ", input);
  const SymbolicValue& value = run.Value(node.inputs[input]);
  Require(value.is_constant() || value.tensor.network != nullptr,
          "uses random numbers other than by comparing them with a constant");
  return value;
}

std::vector<SymbolicValue> Call::Inputs() const {
  std::vector<SymbolicValue> all = {(*this)[0]};
  for (size_t i = 1; i < node.inputs.size(); ++i) all.push_back((*this)[i]);
  return all;
}

std::optional<Call> Call::Producer(size_t input, std::string_view op) const {
  const Node* producer = Has(input) ? run.ProducerOf(node.inputs[input]) : nullptr;
  if (producer == nullptr || producer->op != op) return std::nullopt;
  return Call{run, *producer};
}

std::optional<std::vector<double>> Call::Numbers(const std::string& attribute, int input) const {
  if (input >= 0 && Has(input)) {
    Require((*this)[input].is_constant(), "needs a constant for its ", attribute);
    return *(*this)[input].values;
  }
  const auto found = node.attributes.find(attribute);
  if (found == node.attributes.end()) return std::nullopt;
  return *found->second.numbers.values;
}

std::vector<int64_t> Call::Integers(const std::string& attribute, int input,
                                    std::vector<int64_t> otherwise) const {
  const std::optional<std::vector<double>> numbers = Numbers(attribute, input);
  if (!numbers) return otherwise;
  std::vector<int64_t> integers;
  integers.reserve(numbers->size());
  // Beyond any size, and yet safe to multiply.
  for (const double number : *numbers)
    integers.push_back(std::llround(std::fmin(std::fmax(number, -INT32_MAX), INT32_MAX)));
  return integers;
}

double Call::Number(const std::string& attribute, double otherwise, int input) const {
  const std::vector<double> numbers = Numbers(attribute, input).value_or(std::vector{otherwise});
  Require(numbers.size() == 1, "needs one number for its ", attribute);
  return numbers[0];
}

int64_t Call::Integer(const std::string& attribute, int64_t otherwise) const {
  const std::vector<int64_t> integers = Integers(attribute, -1, {otherwise});
  Require(integers.size() == 1, "needs one number for its ", attribute);
  return integers[0];
}

std::string Call::Text(const std::string& attribute, const std::string& otherwise) const {
  const auto found = node.attributes.find(attribute);
  return found == node.attributes.end() ? otherwise : found->second.text;
}

Tensor Classify(const OnnxModel& program, const Tensor& images, bool loss_has_sigmoid) {
  Network& network = *images.network;
  Tensor given = AsInput(program, images);
  Shape shape = given.shape;
  // A batch of two shows whatever would mix samples.
  shape[0] =
      program.input_shape.empty() || program.input_shape[0] == 0 ? 2 : program.input_shape[0];
  Interpreter run(program, network, shape[0]);
  const TraceNode input = {"Input", {}, {{"name", program.input}, {"shape", given.shape}}};
  run.Bind(program.input, run.Batched(network.Traced({input}, [&] { return given; }), shape));
  run.Run(program.graph);
  DeclareKept(program, network);

  const auto [name, ending] = FindLogits(run, program.graph.outputs[0], loss_has_sigmoid);
  const SymbolicValue& scores = run.Value(name);
  const Shape own = run.SampleShape(scores);
  Require(scores.batch && std::ranges::count_if(own, [](int64_t size) { return size > 1; }) <= 1,
          "must end in one score for each class, but gives ", ops::ToString(own),
          scores.batch ? " for a sample" : " whatever its input");
  Tensor logits = Reshape(scores.tensor, {images[0], -1});
  return network.Traced({{ending.empty() ? "Identity" : ending,
                          {logits.step},
                          {{"output", program.graph.outputs[0]}}}},
                        [&] { return logits; });
}

}  // namespace lockstep::model::onnx
