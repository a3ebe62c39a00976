#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep::cli {

inline constexpr char kDefaultCoordinator[] = "127.0.0.1:7117";

struct ClientOptions {
  std::optional<std::string> coordinator;
  // This machine's runs, in place of a cluster's jobs.
  bool local = false;
  bool json = false;
};

struct JobArguments {
  std::string file;
  std::vector<std::string> settings;
  std::string resume;
  // The id of an earlier job, in place of a file.
  std::string from;
  // A copy of the file from an earlier time, which is read as if it were the file.
  std::string snapshot;
};

struct ModelOptions {
  // Its file may be a run's folder.
  JobArguments job;
  std::optional<int> threads;
  bool best = false;
  bool json = false;
};

}  // namespace lockstep::cli
