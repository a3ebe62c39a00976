#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/v1/job.pb.h"

namespace lockstep::web {

// The settings of many jobs, in little room: most jobs agree in most of them.
struct SettingsTable {
  // A key, and its value unless it is not set.
  using Entry = std::pair<std::string, std::optional<std::string>>;

  static SettingsTable Of(const std::vector<v1::Job>& jobs);

  // Every key, with the value that most jobs have, if there is one.
  std::vector<Entry> usual;
  // For each job, where it differs from those.
  std::vector<std::vector<Entry>> own;
};

}  // namespace lockstep::web
