#pragma once

#include <string>

#include "data/splits.h"
#include "lockstep/v1/checkpoint.pb.h"

// The folder of a parsed table has table.json, and for each split a file SPLIT.bin. That has one
// column after another in little-endian float64: each row's line, the features, and the targets. A
// gap is NaN. Unless the task is regression there is one target, the number of a class or a label.
namespace lockstep::data {

// If the job starts from a run's weights, the folder has that run's v1::Inputs too.
inline constexpr char kStartFile[] = "start.json";

// In this machine's cache. An absolute path stands for itself.
Path TableFolder(const std::string& name);

// The splits of data.table, whose rows are images of one pixel. They are encoded as the training
// rows suggest, unless a model has been `trained` on another encoding, or the job starts from one.
absl::StatusOr<Splits> OpenTable(const v1::JobSpec& spec, const v1::Inputs* trained);

}  // namespace lockstep::data
