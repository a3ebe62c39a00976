#pragma once

#include <map>
#include <string>

#include "model/tensor.h"

namespace lockstep::model {

// An architecture that came in a file. It travels in the metadata of every file of its weights.
class Imported {
 public:
  static constexpr char kMetadataKey[] = "lockstep.onnx";

  virtual ~Imported() = default;

  // Gives the logits.
  virtual Tensor Build(const Tensor& images) const = 0;

  // Further names of tied tensors, each with the name that the graph knows.
  virtual const std::map<std::string, std::string>& aliases() const = 0;

  // What goes under that key.
  virtual const std::string& encoded() const = 0;
};

}  // namespace lockstep::model
