#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/onnx/symbolic_value.h"

// Turns a program's nodes into a network's. Anything may throw a ShapeError.
namespace lockstep::model::onnx {

class Interpreter : public SymbolicOps {
 public:
  Interpreter(const OnnxModel& program, Network& network, int64_t file_batch)
      : SymbolicOps(network, file_batch), program_(program) {}

  int64_t opset() const { return program_.opset; }
  void Bind(const std::string& name, SymbolicValue value) { values_[name] = std::move(value); }
  void Run(const Graph& graph);
  const SymbolicValue& Value(const std::string& name);
  // May be null.
  const Node* ProducerOf(const std::string& name) const;

 private:
  const OnnxModel& program_;
  std::map<std::string, SymbolicValue> values_;
  std::map<std::string, const Node*> producers_;
};

// A node as it is being run.
struct Call {
  bool Has(size_t input) const { return input < node.inputs.size() && !node.inputs[input].empty(); }
  const SymbolicValue& operator[](size_t input) const;
  std::vector<SymbolicValue> Inputs() const;
  // That of an input, if it is this operator.
  std::optional<Call> Producer(size_t input, std::string_view op) const;

  // Most settings were attributes at first, and later became inputs, which must be constants.
  // `input` is -1 for those that did not.
  std::optional<std::vector<double>> Numbers(const std::string& attribute, int input = -1) const;
  std::vector<int64_t> Integers(const std::string& attribute, int input = -1,
                                std::vector<int64_t> otherwise = {}) const;
  double Number(const std::string& attribute, double otherwise, int input = -1) const;
  int64_t Integer(const std::string& attribute, int64_t otherwise) const;
  std::string Text(const std::string& attribute, const std::string& otherwise) const;
  // The attribute `axis`, of the first input.
  int Axis(int64_t otherwise) const {
    return AxisOf(Integer("axis", otherwise), (*this)[0].rank());
  }

  Interpreter& run;
  const Node& node;
};

// Gives the node's first output. It binds any others itself.
using Operator = std::function<SymbolicValue(const Call&)>;
using Operators = std::map<std::string, Operator>;

Operators ShapeOperators();
Operators ArithmeticOperators();
Operators LayerOperators();
const Operators& AllOperators();

// From a shard's images to its logits, which come before any final softmax, and before a final
// sigmoid if the loss has its own.
Tensor Classify(const OnnxModel& program, const Tensor& images, bool loss_has_sigmoid);

}  // namespace lockstep::model::onnx
