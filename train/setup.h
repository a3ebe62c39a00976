#pragma once

#include "data/source.h"
#include "data/transforms.h"
#include "job/timetable.h"
#include "lockstep/v1/job_spec.pb.h"
#include "model/model.h"

namespace lockstep::train {

// A completed job, checked against its data. Errors start with the field at fault.
struct Setup {
  static absl::StatusOr<Setup> Create(const v1::JobSpec& spec, data::Splits splits);

  // Fails if the job ends before a checkpoint with this many steps.
  absl::Status CheckReaches(int64_t steps) const;

  v1::JobSpec spec;
  data::Splits splits;
  data::Transforms train_transforms;
  data::Transforms eval_transforms;
  model::Model model;
  job::Timetable timetable;
};

// The checks of Setup::Create that need no file. Returns the model if the data's shape is known.
absl::StatusOr<std::optional<model::Model>> CheckWithoutData(const v1::JobSpec& spec);

}  // namespace lockstep::train
