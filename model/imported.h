#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/tensor.h"

namespace lockstep::model {

class Task;

// The keys of safetensors' metadata under which a model may lie.
inline constexpr char kOnnxKey[] = "lockstep.onnx";
inline constexpr char kProgramKey[] = "lockstep.program";

// A model that came in a file. It travels in the metadata of every file of its weights.
class Imported {
 public:
  virtual ~Imported() = default;

  // Null for a classifier, which has Build instead. It lasts as long as this.
  virtual const Task* task() const { return nullptr; }
  // Gives the logits.
  virtual Tensor Build(const Tensor& images) const = 0;

  // Why one shard must hold the whole batch, or "".
  virtual std::string whole_batch_because() const { return ""; }
  // What `schedule: captured` multiplies the learning rate by, if it goes this far.
  virtual std::optional<double> RateFactor(int64_t /*step*/, int64_t /*epoch*/) const {
    return std::nullopt;
  }

  // Further names of tied tensors, each with the name that the graph knows.
  virtual const std::map<std::string, std::string>& aliases() const = 0;

  virtual const char* metadata_key() const = 0;
  // What goes under that key.
  virtual const std::string& encoded() const = 0;
};

}  // namespace lockstep::model
