#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "lockstep/v1/checkpoint.pb.h"

namespace lockstep::data {

// Whether the job says what some columns of a table are.
bool NamesFeatures(const v1::DataSpec& data);

// Whether data.path is a table of features on this machine, and not a list of images.
bool IsOnTable(const v1::JobSpec& spec);

struct TableOptions {
  // The columns must then be that model's. May be null.
  const v1::Inputs* trained = nullptr;
  // Of the weights that the job starts from, whose features it then keeps. May be null.
  const v1::Inputs* start = nullptr;
  // Otherwise its rows are only to be predicted.
  bool labelled = true;
  // It hears of the share that is done.
  std::function<void(double)> progress;
  // Of the run that is continued, whose files must read as they did. May be null.
  const v1::Inputs* resumed = nullptr;
};

// Parses data.path and data.eval_path into the cache, and returns their name for data.table.
absl::StatusOr<std::string> ParseTable(const v1::JobSpec& spec, const TableOptions& options);

}  // namespace lockstep::data
