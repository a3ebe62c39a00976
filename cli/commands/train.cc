#include <algorithm>
#include <utility>

#include "base/sha256.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/connect.h"
#include "cli/local/guest_rank.h"
#include "cli/local/local_cluster.h"
#include "cli/local/supervisor.h"
#include "cli/output/describe.h"
#include "cli/output/terminal.h"
#include "cli/run/resume.h"
#include "cli/run/run_folder.h"
#include "cli/run/submission.h"
#include "cli/s3/remote_run.h"
#include "data/fetch/s3_mirror.h"
#include "job/changes.h"
#include "job/recipe.h"
#include "job/sharing.h"
#include "ops/cuda/loader.h"
#include "rpc/access.h"
#include "rpc/address.h"
#include "rpc/shared_folder.h"
#include "worker/device.h"

namespace lockstep::cli {
namespace {

// The flags that are short for settings come after the user's, and so win.
std::vector<std::string> Settings(const TrainOptions& options) {
  std::vector<std::string> settings = options.job.settings;
  if (options.workers)
    settings.push_back(absl::StrCat("workers={min: 1, max: ", *options.workers, "}"));
  if (options.servers) {
    settings.emplace_back("sync.kind=parameter_server");
    settings.push_back(absl::StrCat("sync.servers=", *options.servers));
  }

  return settings;
}

// One for each worker, as far as they go.
absl::StatusOr<std::vector<std::string>> GpusFor(const v1::JobSpec& spec) {
  using enum job::DeviceChoice::Kind;
  ASSIGN_OR_RETURN(const job::DeviceChoice choice, job::ParseDevice(spec.device()));
  if (choice.kind == kCpu) return std::vector<std::string>{"none"};
  const absl::StatusOr<ops::cuda::GpuInventory> inventory = ops::cuda::ListGpus();
  if (!inventory.ok() && choice.kind == kCuda)
    return worker::NoGpuError(inventory.status().message());
  // The workers find the same, and say so.
  if (!inventory.ok()) return std::vector<std::string>{"all"};
  std::vector<std::string> gpus;
  for (int index = 0; index < std::ssize(inventory->gpus); ++index) {
    // Only GPUs of one model give the same bits.
    const bool alike = inventory->gpus[index].name == inventory->gpus[0].name;
    if (choice.index ? index == *choice.index : alike) gpus.push_back(absl::StrCat(index));
  }
  if (!gpus.empty()) return gpus;
  return worker::NoGpuError(absl::StrCat("there is no GPU ", *choice.index,
                                         "; the NVIDIA driver shows ",
                                         Count(std::ssize(inventory->gpus), "GPU")));
}

int64_t ShareOfMemory(int workers) {
  // Much of what the plan counts for a small job is libraries, which the workers share.
  return std::min(TotalMemory(), std::max<int64_t>(TotalMemory() / workers, 512 << 20));
}

absl::StatusOr<LocalCluster::Options> ClusterFor(const v1::JobSpec& spec, const JobInputs& inputs,
                                                 const TrainOptions& options,
                                                 const std::optional<Rank>& rank) {
  constexpr int kMaxProcesses = 256;
  const int workers = static_cast<int>(job::MaxWorkers(spec));
  if (workers > kMaxProcesses && !rank) {
    return BadInput("workers.max: train starts at most ", kMaxProcesses, " workers on one machine");
  }
  const bool uses_servers = spec.sync().kind() == "parameter_server";
  LocalCluster::Options cluster = {
      .workers = workers,
      .servers = uses_servers ? spec.sync().servers() : 0,
      .threads =
          options.threads.value_or(rank ? rank->cores : std::max(1, AvailableCores() / workers)),
      .memory_bytes =
          options.memory_bytes > 0 ? options.memory_bytes : ShareOfMemory(rank ? 1 : workers),
      .rank = rank,
      .trusted_network = options.trusted_network};
  if (!options.http.empty()) {
    RETURN_IF_ERROR(At("--http", rpc::Listenable(options.http, /*insecure=*/false).status()));
    cluster.http = options.http;
  }
  cluster.data_roots.assign(inputs.data_roots.begin(), inputs.data_roots.end());
  return cluster;
}

// Where a run's results go, and what it starts from.
struct RunPlan {
  std::optional<RunFolder> folder;
  std::optional<SavedState> start;
};

// Tells apart an allocation's jobs that have the same settings, and read different files.
struct Namesake {
  // Of a task that trains alone.
  int rank = 0;
  // Among the runs of a script that changes the files between them.
  int number = 1;
};

// A requeued job finds its checkpoints there, and the allocation's other jobs do not. `given` is
// the job before anything is filled in from the machine or the hub. Empty if there is no such
// folder.
Path SlurmFolder(v1::JobSpec given, const TrainOptions& options, bool has_ranks,
                 const Namesake& namesake) {
  const std::string& resume = options.job.resume;
  if (SlurmRunName().empty() || !options.out.empty() || options.dry_run ||
      (!resume.empty() && RunFolder::IsOne(resume)))
    return {};
  // A requeue may get another number of tasks, and a file in which these keys have been edited.
  if (has_ranks) given.mutable_workers()->set_max(1);
  constexpr std::string_view kOfRequeues[] = {"log", "checkpoint", "max_seconds"};
  Sha256 hash;
  for (const auto& [path, value] : job::Settings(given)) {
    if (!job::IsUnder(path, kOfRequeues)) hash.Add(absl::StrCat(path, "=", value, "\n"));
  }
  hash.Add(resume);
  if (namesake.rank > 0) hash.Add(absl::StrCat("\nrank ", namesake.rank));
  std::string ending = SlurmRunName() + "-" + hash.Finish().substr(0, 6);
  if (namesake.number > 1) absl::StrAppend(&ending, "-", namesake.number);
  return FolderUnderRuns(given.name(), ending);
}

// That makes it another job if it has no guarantee, but a requeue is to continue all the same.
bool OnlyWorkersDiffer(const Earlier& earlier, const v1::JobSpec& spec) {
  const auto is_of_workers = [](const job::Difference& it) {
    return it.path.starts_with("workers.");
  };
  return earlier.in_folder &&
         std::ranges::all_of(job::DifferencesInResult(earlier.in_folder->spec(), spec),
                             is_of_workers);
}

absl::StatusOr<Earlier> FindEarlier(const TrainOptions& options, bool is_guest) {
  Earlier earlier;
  absl::StatusOr<std::optional<SavedState>> resumed = FindResumePoint(options.job.resume);
  // Rank 0 uploads its own.
  if (resumed.ok() || !is_guest) {
    ASSIGN_OR_RETURN(earlier.resumed, std::move(resumed));
  }
  if (!options.out.empty())
    earlier.in_folder = CheckpointFolder(Path(options.out) / "checkpoints").latest();
  return earlier;
}

// Nothing if it is not in a run's folder, and so may be a file of the user's own.
std::optional<Path> CheckpointsOfRun(const std::optional<SavedState>& start) {
  const Path folder = start ? RealPath(start->file).parent_path() : Path();
  const bool is_a_runs =
      folder.filename() == "checkpoints" && RunFolder::IsOne(folder.parent_path());
  return is_a_runs ? std::optional(folder) : std::nullopt;
}

// The workers, the coordinator and the folder share their files by hard links: the last and the
// best weights, a checkpoint and its successor, and a copy of any file of the user's to start from.
int64_t BytesToStage(const JobInputs& inputs, const std::optional<SavedState>& start,
                     int64_t workers) {
  const auto [weights, checkpoint] = inputs.file_sizes;
  const int64_t origin = start ? (CheckpointsOfRun(start) ? 0 : checkpoint)
                         : inputs.weights.empty() && inputs.converted.empty() ? 0
                                                                              : weights;
  // Several workers may write parts, which the folder joins into a copy of its own.
  return 2 * weights + (workers > 1 ? 4 : 2) * checkpoint + origin;
}

absl::StatusOr<RunPlan> PlanRun(const job::JobFile& file, const JobInputs& inputs,
                                std::optional<SavedState> given, const TrainOptions& options,
                                bool is_requeued) {
  const v1::JobSpec& spec = file.spec();
  Path out = options.out;
  if (given) {
    RETURN_IF_ERROR(CheckContinues(*given, file, inputs));
    if (out.empty() && RunFolder::IsOne(options.job.resume)) out = options.job.resume;
  }
  if (options.dry_run && out.empty()) return RunPlan{std::nullopt, std::move(given)};
  const bool in_place =
      given && !out.empty() && RealPath(given->file.parent_path()) == RealPath(out / "checkpoints");
  if (out.empty()) {
    ASSIGN_OR_RETURN(out, NewFolderUnderRuns(spec.name()));
  }
  ASSIGN_OR_RETURN(RunFolder folder, RunFolder::Claim(out, spec, in_place || is_requeued));
  if (options.dry_run && folder.HasResults()) return RunPlan{std::nullopt, std::move(given)};
  if (options.dry_run) return RunPlan{std::move(folder), std::move(given)};
  ASSIGN_OR_RETURN(given,
                   ChooseStart(spec, inputs, std::move(given), in_place, folder.checkpoints()));
  if (in_place) {
    RETURN_IF_ERROR(folder.MakeWayFor(spec));
  }
  folder.Keep(inputs.language);
  return RunPlan{std::move(folder), std::move(given)};
}

// A run is worth more than its record.
std::unique_ptr<history::LocalRun> RecordRun(const v1::JobSpec& spec, const Path& folder) {
  absl::StatusOr<std::unique_ptr<history::LocalRun>> entry = history::LocalRun::Begin(spec, folder);
  if (entry.ok()) return *std::move(entry);
  PrintError(absl::StrCat("warning: cannot record the run: ", entry.status().message()));
  return nullptr;
}

Result TrainAs(const std::optional<Rank>& rank, TrainOptions options, Namesake namesake = {}) {
  if (rank && std::exchange(options.workers, rank->count).value_or(rank->count) != rank->count) {
    return BadInput("--workers: each of the ", rank->count, " ranks is one worker");
  }
  JobArguments arguments = options.job;
  arguments.settings = Settings(options);
  ASSIGN_OR_RETURN(auto file, LoadJob(arguments, {.local = true}));
  // A loss restarts such a job anyway, and fewer workers may not have room for their slices.
  if (options.workers && !rank && job::SlicesOptimizer(file.spec()))
    file.mutable_spec().mutable_workers()->set_min(*options.workers);
  if (file.spec().data().feed() && !options.attached)
    return file.Locate(BadInput(
        "data.feed: this job's samples are drawn by lockstep.fit; repeat that call to resume it"));
  const bool is_guest = rank && rank->number > 0;
  std::unique_ptr<RemoteRun> remote;
  if (!is_guest && (S3Url::IsOne(options.out) || S3Url::IsOne(options.job.resume))) {
    // Before its threads start.
    RETURN_IF_ERROR(LocalCluster::Secure(rank.has_value()));
    ASSIGN_OR_RETURN(remote, RemoteRun::Open(options.out, options.job.resume));
  }
  const v1::JobSpec as_given = file.spec();
  const Path slurm_folder = SlurmFolder(as_given, options, rank.has_value(), namesake);
  if (!slurm_folder.empty()) options.out = slurm_folder;
  ASSIGN_OR_RETURN(const Earlier earlier, FindEarlier(options, is_guest));
  ASSIGN_OR_RETURN(JobInputs inputs, PrepareJob(file, DataPlace::kHere, earlier));
  if (!slurm_folder.empty() && !is_guest && earlier.in_folder) {
    ASSIGN_OR_RETURN(const bool same,
                     HasSameInputs(*earlier.in_folder, file.spec(), inputs, earlier.resumed));
    if (!same) {
      options.out.clear();
      return TrainAs(rank, std::move(options), {namesake.rank, namesake.number + 1});
    }
  }
  // Labels are then read as a run has recorded, and the other ranks may see another record or none.
  const v1::DataSpec& data = file.spec().data();
  const bool has_labels = data.has_table() || (data.has_tokens() && !job::IsCausalLm(file.spec()));
  inputs.needs_upload |= rank && has_labels && (earlier.manifest() || namesake.number > 1);
  ASSIGN_OR_RETURN(LocalCluster::Options wanted, ClusterFor(file.spec(), inputs, options, rank));
  ASSIGN_OR_RETURN(wanted.gpus, file.Locate(GpusFor(file.spec())));
  ASSIGN_OR_RETURN(
      const GivenJob given,
      rank ? GivenJob::Of(as_given, inputs.weights, arguments.resume, earlier) : GivenJob());
  if (is_guest) {
    if (options.dry_run) file.CutToOneStep();
    return BeGuestRank(wanted, file.spec(), given, options.dry_run);
  }
  const bool is_requeued = !slurm_folder.empty() && OnlyWorkersDiffer(earlier, file.spec());
  ASSIGN_OR_RETURN(RunPlan plan, PlanRun(file, inputs, earlier.resumed, options, is_requeued));
  ASSIGN_OR_RETURN(TemporaryFolder staging, plan.folder ? plan.folder->NewStaging(BytesToStage(
                                                              inputs, plan.start, wanted.workers))
                                                        : TemporaryFolder::Create());
  if (options.dry_run) file.CutToOneStep();
  if (options.dry_run && plan.start) {
    file.mutable_spec().set_max_steps(plan.start->manifest.progress().steps() -
                                      inputs.batch_schedule->first_step() + 1);
  }
  const std::string out = plan.folder ? plan.folder->path() : "";

  const std::unique_ptr<history::LocalRun> entry =
      options.dry_run ? nullptr : RecordRun(file.spec(), out);
  if (entry) wanted.job_id = entry->id();
  ASSIGN_OR_RETURN(const auto cluster, LocalCluster::Start(wanted, std::move(staging)));
  if (const auto folder = CheckpointsOfRun(plan.start)) rpc::AllowLinksFrom(*folder);
  RETURN_IF_ERROR(given.Announce(cluster->client()));
  ASSIGN_OR_RETURN(v1::Job job,
                   SubmitJob(cluster->client(), file, inputs, plan.start ? plan.start->file : ""));
  if (!options.feed_file.empty()) {
    // Its folder is private.
    RETURN_IF_ERROR(WriteFileAtomically(
        options.feed_file,
        absl::StrJoin({cluster->client().address(), rpc::OwnAuthorization(), job.id()}, "\n")));
  }
  ASSIGN_OR_RETURN(
      job, Supervise(*cluster, file, std::move(job), plan.folder, entry.get(), options.dry_run));
  RETURN_IF_ERROR(remote ? remote->Finish() : absl::OkStatus());
  const Exit exit = Conclude(job, options.json, data::WithS3Names(out));
  if (options.dry_run && exit == Exit::kDone && !options.json)
    PrintError("that was a dry run of one step; without --dry-run the whole job runs");
  // Python has no such flag: there, the same call resumes.
  if (exit != Exit::kDone && !job.has_failure() && !job.checkpoints().empty() &&
      !options.attached) {
    PrintError("to resume, run the job again with --resume " + data::WithS3Names(out));
  }
  return exit;
}

}  // namespace

Result Train(TrainOptions options) {
  ASSIGN_OR_RETURN(const std::optional<Rank> rank, FindRank(options.ranks));
  Result result = TrainAs(rank, options);
  if (!rank || rank->number == 0 || !absl::IsFailedPrecondition(result.status())) return result;
  if (options.ranks.world_size) return AsBadInput(result.status());
  // A launcher's tasks may each have been given a job of their own.
  PrintError(absl::StrCat(result.status().message(), ", so this rank trains alone"));
  return TrainAs(std::nullopt, std::move(options), {.rank = rank->number});
}

}  // namespace lockstep::cli
