#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/network.h"

namespace lockstep::model {

// What a front end gives a Program: how a shard's samples become a loss and metrics. Building asks
// the network for its inputs and its state, and may throw a ShapeError.
class Task {
 public:
  struct Results {
    // In fp32, with the loss first. In training it is the shard's share of each metric. In
    // evaluation each row has their sums, and then the counts that those are to be divided by.
    Value metrics;
    // In training, the gradients that the backward pass starts from.
    std::map<Value, Value> seeds;
    // [samples, width], such as logits. If a task has them, evaluation has a row for each sample,
    // and otherwise one.
    std::optional<Value> outputs;
    // Where the outputs are not the head's own: how many numbers that gives, and how many a
    // sample's outputs have in evaluation.
    int64_t head_width = 0;
    int64_t row_width = 0;
  };

  // What a shard adds to that which its whole batch must know before any of it can be finished.
  struct Cut {
    // [count], to be added up over the shards.
    std::optional<Value> sums;
    // [samples, width], to be joined.
    std::optional<Value> rows;
  };

  virtual ~Task() = default;

  // Beside the loss.
  virtual const std::vector<std::string>& metric_names() const = 0;
  virtual Results Build(Network& network) const = 0;

  // If so, Build reads the whole batch's sums as a BatchInput at 0, and its rows at the next
  // aligned byte.
  virtual bool HasFirstPass(Mode /*mode*/) const { return false; }
  virtual Cut BuildFirstPass(Network& /*network*/) const { return {}; }
  // One that it has a graph for in training.
  virtual ops::ShardShape ExampleShard(int64_t samples) const { return {samples}; }
  // A metric, from the mean that the graph gives for it; and back.
  virtual double MetricFrom(double mean) const { return mean; }
  virtual double MeanFor(double metric) const { return metric; }
  // For one that can generate: [1, vocabulary], the logits of the token that follows its input.
  virtual Value BuildNextLogits(Network& /*network*/) const { throw ShapeError("cannot generate"); }
  // Whether its graphs differ with the number of samples in the batch.
  virtual bool depends_on_batch() const { return false; }
};

}  // namespace lockstep::model
