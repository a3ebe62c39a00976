#pragma once

#include <memory>

#include "data/pipeline/collator.h"
#include "data/source.h"
#include "job/batch_schedule.h"
#include "job/task.h"
#include "lockstep/v1/checkpoint.pb.h"
#include "model/program.h"
#include "model/tasks/tasks.h"

namespace lockstep::train {

// A batch's samples, and what they are padded to.
struct BatchShape {
  auto operator<=>(const BatchShape&) const = default;

  int64_t samples;
  ops::Lengths lengths{};
};

// A completed job, checked against its data. Errors start with the field at fault.
struct Setup {
  // Photographs get the usual transforms if the job has none.
  static absl::StatusOr<Setup> Create(v1::JobSpec spec, data::Splits splits,
                                      std::shared_ptr<const model::Imported> imported = nullptr);

  ops::ShardShape ShapeOf(const BatchShape& batch, int64_t shard) const;
  // What the data set holds in memory.
  int64_t DataBytes() const;
  double LearningRate(int64_t step) const;
  job::Task task() const { return job::TaskOf(spec); }
  // The metrics of a training step. An evaluation has those, and then its own.
  const std::vector<std::string>& metric_names() const { return program.task().metric_names(); }
  std::vector<std::string> EvalMetricNames() const;

  v1::Inputs DescribeInputs() const;
  // Of a model that has classes or targets, and otherwise 0.
  int64_t classes() const { return program.output_width(); }
  // The class's number, if it has no name.
  std::string ClassName(int64_t index) const;
  int64_t EvalLabel(int64_t index) const;
  // In those steps' samples, if they are text.
  int64_t TokensIn(Range steps) const;

  v1::JobSpec spec;
  data::Splits splits;
  std::unique_ptr<data::Collator> train_collator;
  std::unique_ptr<data::Collator> eval_collator;
  model::Program program;
  job::BatchSchedule batch_schedule;
};

// What the model must know of data that is described so.
model::DataDetails DetailsOf(const v1::Inputs& inputs);

// What the job's architecture wants of photographs.
data::Preprocessing UsualPreprocessing(const v1::JobSpec& spec);

// Fails if the job starts after, or ends before, a checkpoint with this many steps.
absl::Status CheckReaches(const v1::JobSpec& spec, const job::BatchSchedule& batch_schedule,
                          int64_t steps);

// The checks of Setup::Create that need no file. Returns the model if the data's shape is known,
// and any imported model is given.
absl::StatusOr<std::optional<model::Program>> CheckWithoutData(
    const v1::JobSpec& spec, std::shared_ptr<const model::Imported> imported = nullptr);

}  // namespace lockstep::train
