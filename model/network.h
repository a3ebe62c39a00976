#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/graph.h"
#include "model/patterns.h"
#include "ops/precision.h"

namespace lockstep::model {

enum class Mode : uint8_t { kTrain, kEvaluate };

// A value flowing between layers. A flattened image stays in lockstep's order, and the next layer's
// weights are stored to match, so flattening moves no bytes.
struct Features {
  Value value;
  ChannelOrder order;
};

// What an architecture is written with: PyTorch's modules, with their tensor names and default
// initialisation. It adds a forward pass to a graph, and notes the state that the pass needs.
class Network {
 public:
  struct Declared {
    StateTensor tensor;
    Value value;
    // For a running statistic in training, what this shard adds to it.
    std::optional<Value> change;
  };

  struct ConvOptions {
    bool bias = false;
    int64_t groups = 1;
    // kaiming_normal_ by fan-out, in place of the default.
    bool he_normal = false;
  };

  // `frozen` must outlive it.
  Network(Graph& graph, Mode mode, Value shard_info, const Patterns& frozen,
          const ops::Precision& precision)
      : graph_(graph),
        mode_(mode),
        shard_info_(shard_info),
        frozen_(frozen),
        precision_(precision) {}

  // Names the layers that follow, for those that have no tensors to be named after.
  void Enter(const std::string& name) { graph_.Enter({name}); }

  // `name` is the module's. Errors say what does not fit, but not where.
  absl::StatusOr<Features> Conv2d(const std::string& name, Features x, int64_t channels,
                                  const ops::Window& window, const ConvOptions& options);
  absl::StatusOr<Features> Linear(const std::string& name, Features x, int64_t features, bool bias);
  absl::StatusOr<Features> BatchNorm(const std::string& name, Features x, double epsilon,
                                     double momentum);
  absl::StatusOr<Features> Relu(Features x);
  absl::StatusOr<Features> MaxPool2d(Features x, const ops::Window& window);
  absl::StatusOr<Features> Dropout(Features x, double probability);
  absl::StatusOr<Features> Flatten(Features x);
  absl::StatusOr<Features> GlobalAverage(Features x);
  absl::StatusOr<Features> Add(Features a, Features b);

  // Does nothing to a value that has the type.
  Value Cast(Value x, ops::DType dtype);

  // The size of the last axis: an image's channels, or a row's features.
  int64_t Width(Features x) const { return graph_.type(x.value).shape.back(); }

  const std::vector<Declared>& declared() const { return declared_; }
  // Inputs of the graph that must be placed on zeros.
  const std::vector<Value>& zeros() const { return zeros_; }

 private:
  Value Declare(StateTensor tensor, ops::Shape stored_shape);
  // x, a weight, and perhaps a bias. Unless it is for `fp8`, the weight is cast to the type of x.
  std::vector<Value> Affine(const std::string& name, Value x, const ops::Shape& torch_shape,
                            ChannelOrder order, ops::Shape stored_shape, bool bias,
                            bool fp8 = false);
  absl::StatusOr<Features> Apply(ops::Op op, std::vector<Value> inputs, ChannelOrder order = {});

  Graph& graph_;
  Mode mode_;
  Value shard_info_;
  const Patterns& frozen_;
  ops::Precision precision_;
  std::vector<Declared> declared_;
  std::vector<Value> zeros_;
  uint32_t dropouts_ = 0;
};

}  // namespace lockstep::model
