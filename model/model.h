#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "lockstep/v1/job_spec.pb.h"
#include "model/imported.h"
#include "model/network.h"
#include "ops/optimizer.h"
#include "ops/packet.h"
#include "ops/sample_score.h"

namespace lockstep::model {

// A classifier for images of one size: the layout of its state, and its graphs.
//
// The state is one row of floats: the weights, then the running statistics, then the figures of
// the latest step. A shard's contribution has the same layout, so sums, slices and transfers need
// to know nothing about tensors. What is frozen lies beyond those, where no step reaches.
class Model {
 public:
  // `sample` is [height, width, channels]. A job with model.onnx needs `imported`. Errors name the
  // field of the job that is at fault.
  static absl::StatusOr<Model> Create(const v1::JobSpec& spec, const ops::Shape& sample,
                                      int64_t data_classes,
                                      std::shared_ptr<const Imported> imported = nullptr);

  const std::vector<StateTensor>& tensors() const { return tensors_; }
  const std::vector<FixedTensor>& fixed_tensors() const { return fixed_; }
  // May be null.
  const std::shared_ptr<const Imported>& imported() const { return imported_; }
  const ops::StateSegments& segments() const { return segments_; }
  // In floats.
  int64_t state_floats() const { return state_floats_; }
  int64_t figures_offset() const { return segments_.parameters + segments_.statistics; }
  // The figures are a StepFigures and then a LossScaler, which is zeros unless the loss is scaled.
  int64_t scaler_offset() const { return figures_offset() + ops::kStepFigures; }
  const ops::Precision& precision() const { return precision_; }
  ops::RowLayout state_layout() const;
  // Of those that are trained.
  int64_t parameter_count() const;
  const std::vector<ops::ParameterRun>& parameter_runs() const { return runs_; }
  // The module that weights for other classes may differ in, or "".
  const std::string& head() const { return head_; }
  // Parts of the state, last first, which is the order in which a backward pass finishes them. Each
  // is worth a message of its own.
  std::vector<Range> Buckets() const;
  int64_t classes() const { return classes_; }
  const ops::Shape& sample_shape() const { return sample_; }
  int64_t sample_floats() const { return ops::Elements(sample_); }

  ops::PacketLayout Packet(Mode mode, int64_t samples) const;
  // In evaluation a shard's result is a SampleScore for each sample, and from this byte on its
  // logits.
  static int64_t LogitsOffset(int64_t samples);

  // From a packet of `samples` to that shard's contribution, or to its result in evaluation.
  absl::StatusOr<Graph> BuildGraph(Mode mode, int64_t samples) const;

  // What evaluation does, from channels-first images to logits.
  absl::StatusOr<Transcript> Transcribe(int64_t samples) const;

 private:
  struct Forward {
    Graph graph;
    Value shard_info;
    Value labels;
    Value logits;
    std::vector<Network::Auxiliary> auxiliaries;
    std::vector<Network::Declared> declared;
    std::vector<FixedTensor> fixed;
    // Of each value, whether any loss depends on it.
    std::vector<bool> needed;
  };

  Model() = default;

  absl::StatusOr<Forward> BuildForward(Mode mode, int64_t samples,
                                       Transcript* transcript = nullptr) const;
  void LayOut(const Forward& forward);
  absl::Status FormRuns(const v1::OptimizerSpec& optimizer);
  absl::Status AddBackward(Forward& forward) const;

  std::function<Tensor(const Tensor& images)> architecture_;
  // Of the job.
  std::string field_;
  std::shared_ptr<const Imported> imported_;
  ops::Shape sample_;
  Patterns frozen_;
  ops::Precision precision_;
  std::string head_;
  float label_smoothing_ = 0;
  bool has_targets_ = false;
  std::vector<ops::ParameterRun> runs_;
  int64_t state_floats_ = 0;
  std::vector<StateTensor> tensors_;
  std::vector<FixedTensor> fixed_;
  ops::StateSegments segments_;
  int64_t classes_ = 0;
};

}  // namespace lockstep::model
