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
#include "model/lora.h"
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
    // The tensors as an earlier pass laid them out. This pass must store them the same way.
    std::span<const StateTensor> settled;
    // May be null.
    ExportTrace* export_trace = nullptr;
    // May be null.
    const v1::Lora* lora = nullptr;
    // If not 0, attention keeps the keys and values of this many tokens.
    int64_t cache_tokens = 0;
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
  // An input that reads the results of the batch's first pass, from byte `offset` on.
  Value BatchInput(const Shape& shape, int64_t offset);

  // Stores these rows in the cache, and gives all of the cache's. The graph's results start at the
  // cache's row for the first of them, and its batch input is the whole cache.
  Value Cached(Value rows);
  // Of all the layers' caches so far, and of one row of any.
  int64_t cache_bytes() const { return cache_bytes_; }
  int64_t cache_row_bytes() const { return cache_row_bytes_; }

  // A name that is declared again gives the same tensor.
  Tensor Declare(StateTensor tensor);
  void Declare(FixedTensor tensor) { fixed_.push_back(std::move(tensor)); }
  Declared& DeclarationOf(const Tensor& x) { return declared_[x.source]; }
  // Marks a weight that a layer reads as [outputs, inputs], for Muon. The last one is the head's.
  void MarkAsMatrix(const Tensor& weight);
  // The down and up projections for a linear layer's weight, if the job adapts it.
  std::optional<std::pair<Tensor, Tensor>> AdapterFor(const Tensor& weight);
  Tensor Constant(const Shape& shape, std::vector<float> values);
  // Call this before building a constant or an index table whose size the model chooses. They are
  // built wherever a job is checked, so their total is limited.
  void ReserveConstants(int64_t elements);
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
  Tensor Traced(std::vector<TraceNode> steps, absl::FunctionRef<Tensor()> body);

  const ops::Schema& schema() const { return schema_; }
  const std::vector<Declared>& declared() const { return declared_; }
  const std::vector<FixedTensor>& fixed() const { return fixed_; }
  const std::vector<Auxiliary>& auxiliaries() const { return auxiliaries_; }
  // The weights that could have an adapter.
  const std::vector<std::string>& adaptable() const { return adaptable_; }
  const std::string& last_matrix() const { return last_matrix_; }

 private:
  // The declared tensor as it is stored. The first reader chooses how that is.
  Value Stored(const Tensor& x, const Shape& shape, bool packs);
  // Whether it is all of a declared tensor, in any order.
  bool IsWhole(const Tensor& x) const;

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
  // The contiguous copy of each view of a value, so that its readers share one.
  std::map<std::pair<Value, Layout>, Value> copies_;
  std::vector<std::string> adaptable_;
  std::string last_matrix_;
  int64_t constant_elements_ = 0;
  int64_t cache_bytes_ = 0;
  int64_t cache_row_bytes_ = 0;
  uint32_t random_streams_ = 0;
  int trace_depth_ = 0;
};

}  // namespace lockstep::model
