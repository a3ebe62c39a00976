#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/state_tensor.h"
#include "model/tensor.h"

// An ONNX model without its weights, in plain structs. ONNX's own headers are slow to compile.
namespace lockstep::model::onnx {

// Doubles hold every size and index that matters. Booleans are the integers 0 and 1.
struct Array {
  Shape shape;
  bool integer = false;
  std::shared_ptr<const std::vector<double>> values;
};

struct Graph;

struct Attribute {
  // A single number is a list of one.
  Array numbers;
  std::string text;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  std::string op;
  std::string name;
  // An absent one is "".
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
};

struct Graph {
  std::vector<Node> nodes;
  std::map<std::string, Array> constants;
  std::vector<std::string> outputs;
};

struct OnnxModel {
  Graph graph;
  int64_t opset = 0;
  std::string input;
  // A size that the file leaves open is 0. It is empty if the file gives no shape.
  Shape input_shape;
  // The initializers that are part of the model's state.
  std::map<std::string, StateTensor> tensors;
  // What PyTorch's state dict has beside the tensors that the graph reads as weights.
  std::vector<std::string> kept;
  std::map<std::string, std::string> aliases;
  // Empty if the file does not name them.
  std::vector<std::string> classes;
};

}  // namespace lockstep::model::onnx
