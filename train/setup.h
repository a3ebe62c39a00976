#pragma once

#include <memory>

#include "data/packer.h"
#include "data/source.h"
#include "job/timetable.h"
#include "lockstep/v1/checkpoint.pb.h"
#include "model/model.h"

namespace lockstep::train {

// A completed job, checked against its data. Errors start with the field at fault.
struct Setup {
  // Photographs get the usual transforms if the job has none.
  static absl::StatusOr<Setup> Create(v1::JobSpec spec, data::Splits splits,
                                      std::shared_ptr<const model::Imported> imported = nullptr);

  v1::Inputs DescribeInputs() const;
  // Or its number.
  std::string ClassName(int64_t index) const;

  v1::JobSpec spec;
  data::Splits splits;
  std::unique_ptr<const data::Packer> train_packer;
  std::unique_ptr<const data::Packer> eval_packer;
  model::Model model;
  job::Timetable timetable;
};

// What the job's architecture wants of photographs.
data::Preprocessing UsualPreprocessing(const v1::JobSpec& spec);

// Fails if the job ends before a checkpoint with this many steps.
absl::Status CheckReaches(const v1::JobSpec& spec, const job::Timetable& timetable, int64_t steps);

// The checks of Setup::Create that need no file. Returns the model if the data's shape is known,
// and any ONNX model is given.
absl::StatusOr<std::optional<model::Model>> CheckWithoutData(
    const v1::JobSpec& spec, std::shared_ptr<const model::Imported> imported = nullptr);

}  // namespace lockstep::train
