#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "cli/commands/arguments.h"
#include "cli/exit.h"
#include "cli/local/launcher.h"

// The commands that users run, apart from the three services. Each prints its result on standard
// output and its progress on standard error.

namespace lockstep::cli {

struct TrainOptions {
  JobArguments job;
  std::optional<int> workers;
  std::optional<int> servers;
  std::optional<int> threads;
  // For each worker. 0 stands for its share of the machine's.
  int64_t memory_bytes = 0;
  std::string out;
  std::string http;
  // Receives what another process needs to follow the job and to feed it.
  std::string feed_file;
  RankFlags ranks;
  // As CommandLine::attached.
  bool attached = false;
  bool dry_run = false;
  bool trusted_network = false;
  bool json = false;
};

Result Train(TrainOptions options);

Result Evaluate(const ModelOptions& options, const Path& logits_file);
Result ExportModel(const ModelOptions& options, const Path& file);
Result Inspect(const ModelOptions& options);
Result ListModels(bool json);
// As transformers saves a model, or as PEFT saves an `adapter`.
Result ExportForTransformers(const ModelOptions& options, const Path& folder, bool adapter,
                             int64_t max_shard_bytes);

struct PredictOptions {
  std::vector<std::string> paths;
  std::vector<std::string> texts;
  bool csv = false;
  // The folder for masks.
  std::string out;
};

Result Predict(const ModelOptions& options, const PredictOptions& wanted);

struct GenerateOptions {
  std::string prompt;
  int max_tokens = 256;
  double temperature = 0;
  uint64_t seed = 0;
  // Whether the prompt goes through the chat template.
  std::optional<bool> chat;
};

Result Generate(const ModelOptions& options, const GenerateOptions& wanted);

// These are for `lockstep.fit`, which checks a module against what they write.
// The first gives samples from all over the data, as evaluation would transform them, in
// safetensors.
Result WriteSamples(const JobArguments& job, const Path& file);
// The momentum after one step of SGD, which is the gradient, as float32. It prints the tensors'
// order.
Result WriteFirstGradients(const JobArguments& job, const Path& file);
// The job with its defaults filled in, as JSON.
Result WriteCompleted(const JobArguments& job, const Path& file);

struct ReplayOptions {
  // Its file is a run's folder.
  JobArguments job;
  int64_t step = 0;
  std::optional<int> threads;
  std::string out;
  bool json = false;
};

Result Replay(const ReplayOptions& options);

struct VerifyOptions {
  // Its file is a run's folder.
  JobArguments job;
  std::optional<int64_t> from_step;
  std::optional<int64_t> steps;
  std::optional<int> threads;
  bool json = false;
};

Result Verify(const VerifyOptions& options);

struct SubmitOptions {
  JobArguments job;
  std::optional<int> workers;
  bool upload_data = false;
  std::string request_id;
};

Result Submit(const ClientOptions& options, const SubmitOptions& wanted);
Result ShowStatus(const ClientOptions& options, const std::string& id);
// A job that is `attached` is cancelled if this is stopped.
Result Watch(const ClientOptions& options, const std::string& id, bool attached);
Result Cancel(const ClientOptions& options, const std::string& id, bool now);
Result Pause(const ClientOptions& options, const std::string& id);
Result Resume(const ClientOptions& options, const std::string& id);
Result Fetch(const ClientOptions& options, const std::string& id, const std::string& out,
             bool follow);
Result SetPriority(const ClientOptions& options, const std::string& id, int priority);
Result Delete(const ClientOptions& options, const std::vector<std::string>& ids,
              bool only_artifacts);
Result MarkNodes(const ClientOptions& options, const std::string& target,
                 std::optional<bool> drained, const std::vector<std::string>& labels);
Result BackUp(const ClientOptions& options, const std::string& out);
Result ListWorkers(const ClientOptions& options);
Result Doctor(const ClientOptions& options, bool cluster);

struct JobQuery {
  std::vector<std::string> conditions;
  std::string sort;
  bool reverse = false;
  int limit = 100;
};

Result ListJobs(const ClientOptions& options, const JobQuery& query);
Result Compare(const ClientOptions& options, const std::vector<std::string>& ids);
Result ExportCurves(const ClientOptions& options, const std::vector<std::string>& ids);
Result ShowLogs(const ClientOptions& options, const std::string& id, const std::string& worker,
                bool follow);
Result ServePage(const std::string& address, bool insecure, bool json);

struct ProfileOptions {
  // A run's folder, or a job's id.
  std::string target;
  int64_t steps;
  std::string out = "trace.json";
};

Result Profile(const ClientOptions& options, const ProfileOptions& wanted);

struct SweepOptions {
  // One of these four is given. The last three are ids.
  std::string file;
  std::string watch;
  std::string cancel;
  std::string take_over;

  std::vector<std::string> settings;
  std::string out;
  bool upload_data = false;
  bool detach = false;
};

Result Sweep(const ClientOptions& client, const SweepOptions& options);
Result ListSweeps(const ClientOptions& options, int limit);

struct AnnotateOptions {
  std::vector<std::string> add_tags;
  std::vector<std::string> remove_tags;
  std::optional<std::string> notes;
};

Result Annotate(const ClientOptions& options, const std::vector<std::string>& ids,
                const AnnotateOptions& wanted);

// Finds or downloads a named data set, and prints its folder.
Result ProvideDataset(const std::string& name, bool json);

}  // namespace lockstep::cli
