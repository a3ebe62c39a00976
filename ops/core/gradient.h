#pragma once

#include <vector>

#include "ops/core/op.h"

namespace lockstep::ops {

// Names a tensor of a graph.
using Value = int;

// What an operator's Differentiate sees of the graph: one forward node, and a way to add more.
class GradientBuilder {
 public:
  virtual ~GradientBuilder() = default;

  virtual const std::vector<Value>& inputs() const = 0;
  virtual const std::vector<Value>& outputs() const = 0;
  // Of the first output. Further outputs are side results, and carry no gradient.
  virtual Value output_gradient() const = 0;
  virtual TensorType type(Value value) const = 0;

  // Whether any parameter lies behind this input. False for one that is absent.
  virtual bool Wants(size_t input) const = 0;
  virtual std::vector<Value> Emit(Op op, std::vector<Value> operands) = 0;
  virtual void SetGradient(size_t input, Value gradient) = 0;
};

}  // namespace lockstep::ops
