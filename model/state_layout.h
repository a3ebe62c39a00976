#pragma once

#include <span>
#include <string>
#include <vector>

#include "lockstep/v1/job_spec.pb.h"
#include "model/state_tensor.h"
#include "ops/core/precision.h"
#include "ops/optim/optimizer.h"

namespace lockstep::model {

// Where a program's state lies: in one flat buffer of floats, as groups of trained weights, packed
// ones, running statistics, the latest step's metrics, and frozen tensors. A shard's contribution
// has the same layout without the last, so sums, slices and transfers need to know nothing about
// tensors. LoRA's base has the offsets that follow, but on a device it lies apart.
class StateLayout {
 public:
  // The metrics and any LossScaler after them fit in this many floats.
  static constexpr int64_t kMetricsRoom = ops::kAlignment / 4;

  StateLayout() = default;
  // `metrics` counts the loss too.
  StateLayout(std::vector<StateTensor> tensors, int64_t metrics, const ops::Precision& precision,
              bool chains);

  // Errors name the field of the job that is at fault.
  absl::Status FormRuns(const v1::OptimizerSpec& optimizer);

  const std::vector<StateTensor>& tensors() const { return tensors_; }
  const ops::StateSegments& segments() const { return segments_; }
  const ops::Precision& precision() const { return precision_; }
  const std::vector<ops::ParameterRun>& parameter_runs() const { return runs_; }
  // In floats.
  int64_t state_floats() const { return state_floats_; }
  // All that comes before the base.
  int64_t saved_floats() const { return saved_floats_; }
  bool has_base() const { return saved_floats_ < state_floats_; }
  int64_t metrics_offset() const { return segments_.parameters + segments_.statistics; }
  // It is zeros unless the loss is scaled.
  int64_t scaler_offset() const { return metrics_offset() + metrics_; }
  ops::FlatLayout state_layout() const;
  // Of those that are trained.
  int64_t parameter_count() const;
  // Parts of the state, last first, which is the order in which a backward pass finishes them. Each
  // is worth a message of its own.
  std::vector<Range> Buckets() const;

  // Whether shards add up one after another, in place of the sum tree.
  bool chains() const { return chains_; }
  // What a shard of a chain hands over, in groups that are each worth a sync point.
  std::vector<std::vector<Range>> ResultGroups() const;
  // Assigns the parameters to workers. A tensor that the optimizer needs whole has one owner.
  ops::Partition PartitionAmong(int64_t workers) const;

 private:
  std::vector<StateTensor> tensors_;
  int64_t metrics_ = 0;
  bool chains_ = false;
  bool updates_whole_tensors_ = false;
  ops::Precision precision_;
  ops::StateSegments segments_;
  int64_t saved_floats_ = 0;
  int64_t state_floats_ = 0;
  std::vector<ops::ParameterRun> runs_;
};

}  // namespace lockstep::model
