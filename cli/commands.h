#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/exit.h"

// The commands that users run, apart from the three services. Each prints its result on standard
// output and its progress on standard error.

namespace lockstep::cli {

struct TrainOptions {
  JobArguments job;
  std::optional<int> workers;
  std::optional<int> servers;
  std::optional<int> threads;
  std::string out;
  bool dry_run = false;
  bool json = false;
};

Result Train(const TrainOptions& options);

Result Evaluate(const ModelOptions& options);
Result Predict(const ModelOptions& options, const std::vector<std::string>& paths, bool csv);
Result ListModels(bool json);

struct ClientOptions {
  std::string coordinator;
  bool json = false;
};

Result Submit(const ClientOptions& options, const JobArguments& job);
Result ShowStatus(const ClientOptions& options, const std::string& id);
Result Watch(const ClientOptions& options, const std::string& id);
Result Cancel(const ClientOptions& options, const std::string& id);
Result Pause(const ClientOptions& options, const std::string& id);
Result Resume(const ClientOptions& options, const std::string& id);
Result Fetch(const ClientOptions& options, const std::string& id, const std::string& out);
Result ListJobs(const ClientOptions& options, int limit);
Result ListWorkers(const ClientOptions& options);
Result Doctor(const ClientOptions& options, bool cluster);

// Finds or downloads a named data set, and prints its folder.
Result ProvideDataset(const std::string& name, bool json);

}  // namespace lockstep::cli
