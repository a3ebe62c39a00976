#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace lockstep::model {

// One call that an architecture made, in the words of ONNX's operator set 20. Beside those there
// are Input, Declared (with a `name`) and Constant (with a `shape` and `values`).
struct TraceNode {
  using Integers = std::vector<int64_t>;
  // The index of an earlier step, or a literal.
  using Operand = std::variant<int, Integers, float>;
  using Attribute = std::variant<int64_t, float, Integers, std::string, std::vector<float>>;

  // As an operand, the step just before.
  static constexpr int kPrevious = -1;

  std::string op;
  std::vector<Operand> inputs;
  std::map<std::string, Attribute> attributes;
  std::string layer;
};

struct ExportTrace {
  std::vector<TraceNode> steps;
  int output = 0;
};

}  // namespace lockstep::model
