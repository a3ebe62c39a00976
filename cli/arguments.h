#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep::cli {

struct JobArguments {
  std::string file;
  std::vector<std::string> settings;
  std::string resume;
};

struct ModelOptions {
  // Its file may be a run's folder.
  JobArguments job;
  std::optional<int> threads;
  bool best = false;
  bool json = false;
};

}  // namespace lockstep::cli
