#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/v1/job_spec.pb.h"
#include "model/task.h"

namespace lockstep::model {

// From a shard's samples to the model's outputs for each.
struct Body {
  struct Pass {
    Tensor outputs;
    Value labels;
  };

  std::function<Pass(Network&)> forward;
  // The job's field that gives the model, for messages.
  std::string field;
  // As Task::ExampleShard.
  std::function<ops::ShardShape(int64_t)> example_shard = [](int64_t samples) {
    return ops::ShardShape{samples};
  };
};

// A body, and a loss that compares its outputs with each sample's label or targets.
class Supervised : public Task {
 public:
  Supervised(const v1::JobSpec& spec, Body body);

  const std::vector<std::string>& metric_names() const override { return metric_names_; }
  ops::ShardShape ExampleShard(int64_t samples) const override {
    return body_.example_shard(samples);
  }
  bool depends_on_batch() const override { return true; }
  Results Build(Network& network) const final;

 protected:
  // From a head's outputs to [samples, 1].
  using SampleLoss = std::function<Tensor(const Tensor& outputs)>;

  // Throws unless the task can take them. By default they must be [samples, width].
  virtual void Check(const Tensor& outputs) const;
  // What the model's user gets.
  virtual Tensor Predictions(const Tensor& outputs) const { return outputs; }
  // In fp32.
  virtual Results Finish(const Tensor& outputs, Value labels) const = 0;

  // For a loss that is the batch's mean. Each of the `metrics` is [samples, 1].
  static Results MeanOf(const SampleLoss& loss, const Tensor& outputs, std::vector<Tensor> metrics);
  static Tensor TargetsInput(Network& network, const Shape& sample);
  static Tensor Wide(Network& network, Value value);

  const v1::LossSpec& loss() const { return loss_; }
  const std::string& field() const { return body_.field; }

 private:
  const Body body_;
  const v1::LossSpec loss_;
  const std::vector<std::string> metric_names_;
};

using TaskMaker = std::function<std::shared_ptr<const Task>(Body)>;

}  // namespace lockstep::model
