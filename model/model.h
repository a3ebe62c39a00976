#pragma once

#include <functional>
#include <vector>

#include "lockstep/v1/job_spec.pb.h"
#include "model/network.h"

namespace lockstep::model {

// A classifier for images of one size: the layout of its state, and its graphs.
//
// The state is one row of floats: the weights, then the running statistics, then the loss of the
// latest step. A shard's contribution has the same layout, so sums, slices and transfers need to
// know nothing about tensors.
class Model {
 public:
  // `sample` is [height, width, channels]. Errors name the field of the job that is at fault.
  static absl::StatusOr<Model> Create(const v1::JobSpec& spec, const ops::Shape& sample);

  const std::vector<StateTensor>& tensors() const { return tensors_; }
  const ops::StateSegments& segments() const { return segments_; }
  // In floats.
  int64_t loss_offset() const { return segments_.parameters + segments_.statistics; }
  int64_t parameter_count() const;
  // Parts of the state, last first, which is the order in which a backward pass finishes them. Each
  // is worth a message of its own.
  std::vector<Range> Buckets() const;
  int64_t classes() const { return classes_; }
  int64_t sample_floats() const { return ops::Elements(sample_); }

  // From a packet of `samples` to that shard's contribution, or to a SampleScore for each sample.
  absl::StatusOr<Graph> BuildGraph(Mode mode, int64_t samples) const;

 private:
  using Architecture = std::function<absl::StatusOr<Features>(Network&, Features)>;

  struct Forward {
    Graph graph;
    Value shard_info;
    Value labels;
    Features logits;
    std::vector<Network::Declared> declared;
  };

  Model() = default;

  absl::StatusOr<Forward> BuildForward(Mode mode, int64_t samples) const;
  void LayOut(const std::vector<Network::Declared>& declared);
  absl::Status AddBackward(Forward& forward) const;

  Architecture architecture_;
  ops::Shape sample_;
  float label_smoothing_ = 0;
  std::vector<StateTensor> tensors_;
  ops::StateSegments segments_;
  int64_t classes_ = 0;
};

}  // namespace lockstep::model
