#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>

#include "graph/graph.h"
#include "model/export_trace.h"
#include "model/patterns.h"
#include "model/state_tensor.h"
#include "model/tensor.h"
#include "ops/core/microbatch.h"
#include "ops/core/precision.h"

namespace lockstep::model {

using graph::Graph;
using graph::Space;
using ops::Value;

enum class Mode : uint8_t { kTrain, kEvaluate };

// A forward pass as it is being added to a graph, and the state that it needs. The functions of
// functional.h build it. Anything here may throw a ShapeError.
class Network {
 public:
  struct Options {
    Mode mode = Mode::kEvaluate;
    ops::ShardShape shard;
    Patterns frozen;
    ops::Precision precision;
    // What an earlier pass settled about the tensors, which this one keeps to.
    std::span<const StateTensor> settled;
    // May be null.
    ExportTrace* export_trace = nullptr;
  };

  struct Declared {
    StateTensor tensor;
    bool is_settled = false;
    // Once something has read it.
    std::optional<Value> value;
    // For a running statistic in training, what this shard adds to it.
    std::optional<Value> change;
  };

  // A further head, whose loss counts `weight` times in the gradient.
  struct Auxiliary {
    Value logits;
    float weight;
  };

  Network(Graph& graph, Options options);

  const Options& options() const { return options_; }
  bool training() const { return options_.mode == Mode::kTrain; }
  Value shard_info() const { return shard_info_; }
  // What the functions that follow compute in. It starts as the job's type of activations.
  ops::DType dtype() const { return dtype_; }
  void SetDtype(ops::DType dtype) { dtype_ = dtype; }
  ops::DType DtypeOf(const Tensor& x) const {
    return x.is_declared ? ops::DType::kF32 : type(x.source).dtype;
  }
  const ops::TensorType& type(Value value) const { return graph_.type(value); }

  // Names the layer that follows.
  void Enter(const std::string& name);

  // The next field of the microbatch.
  Value Input(ops::Field field);
  // Of what the batch's first pass has found, from this byte on.
  Value BatchInput(const Shape& shape, int64_t offset);

  // A name that is declared again gives the same tensor.
  Tensor Declare(StateTensor tensor);
  void Declare(FixedTensor tensor) { fixed_.push_back(std::move(tensor)); }
  Declared& DeclarationOf(const Tensor& x) { return declared_[x.source]; }
  Tensor Constant(const Shape& shape, std::vector<float> values);
  void AddAuxiliary(const Tensor& logits, float weight);
  uint32_t NextRandomStream();
  void SeekRandomStream(uint32_t index) { random_streams_ = index; }

  // The value's elements, in the order in which they lie.
  Tensor Wrap(Value value, Shape shape);
  // A value with x's elements in row-major order. It has `shape`, or with none any shape.
  Value Plain(const Tensor& x, const Shape& shape = {}) { return Plain(x, shape, dtype()); }
  Value Plain(const Tensor& x, const Shape& shape, ops::DType dtype);
  // The same for a linear layer's weight, if that can multiply in FP8.
  std::optional<Value> ForFp8(const Tensor& weight, const Shape& shape);
  Value Reshaped(Value x, const Shape& shape);
  Value Cast(Value x, ops::DType dtype);
  std::vector<Value> Apply(ops::Op op, std::vector<Value> inputs);

  // Runs `body`, and enters `steps` in the export trace in place of whatever it calls.
  Tensor Noting(std::vector<TraceNode> steps, absl::FunctionRef<Tensor()> body);

  const ops::Schema& schema() const { return schema_; }
  const std::vector<Declared>& declared() const { return declared_; }
  const std::vector<FixedTensor>& fixed() const { return fixed_; }
  const std::vector<Auxiliary>& auxiliaries() const { return auxiliaries_; }

 private:
  // The declared tensor as it is stored. The first reader chooses how that is.
  Value Stored(const Tensor& x, const Shape& shape, bool packs);

  Graph& graph_;
  Options options_;
  ops::DType dtype_;
  Value shard_info_;
  ops::Schema schema_;
  std::string layer_;
  std::vector<Declared> declared_;
  std::map<std::string, Tensor> by_name_;
  std::map<std::string_view, const StateTensor*> settled_;
  std::vector<FixedTensor> fixed_;
  std::vector<Auxiliary> auxiliaries_;
  // The copies that have been made of each value.
  std::multimap<Value, std::pair<Layout, Value>> copies_;
  uint32_t random_streams_ = 0;
  int noting_depth_ = 0;
};

}  // namespace lockstep::model
