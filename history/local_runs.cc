#include "history/local_runs.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <sstream>

#include "base/clock.h"
#include "base/text.h"
#include "history/annotations.h"
#include "history/background_command.h"
#include "job/state.h"

namespace lockstep::history {
namespace {

Path DatabaseFile() { return LocalRunsFolder() / "jobs.db"; }
Path LockOf(int64_t id) { return LocalRunsFolder() / "running" / absl::StrCat(id); }
Path RequestOf(int64_t id) { return LockOf(id).concat(".asked"); }
Path LockOfSweep(const std::string& id) {
  return LocalRunsFolder() / "running" / absl::StrCat("sweep-", NumberOf(id));
}
Path CancellationOf(const std::string& sweep) { return LockOfSweep(sweep).concat(".cancelled"); }
Path SnapshotOf(const std::string& sweep) { return LockOfSweep(sweep).concat(".job"); }

constexpr char kKilled[] = "its process ended without a result";

// While it is held, nobody else creates the database or takes an id.
absl::StatusOr<Descriptor> LockAll() {
  RETURN_IF_ERROR(CreatePrivateFolder(LocalRunsFolder()));
  RETURN_IF_ERROR(CreateFolders(LocalRunsFolder() / "running"));
  return LockFile(LocalRunsFolder() / "lock", 20);
}

bool IsHeld(const Path& file) {
  const Descriptor lock(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  return lock.get() >= 0 && flock(lock.get(), LOCK_SH | LOCK_NB) != 0;
}

bool IsAlive(int64_t id) { return IsHeld(LockOf(id)); }

// A later run may have taken the folder over.
bool OwnsItsFolder(const v1::Job& job) {
  const std::string summary = ReadFile(Path(job.folder()) / "summary.json", 1 << 20).value_or("");
  return summary.find(absl::StrCat(R"("job": ")", job.id(), "\"")) != std::string::npos;
}

// For a sweep whose process has gone.
void EndKilled(v1::Sweep& sweep) {
  if (job::HasEnded(sweep.state())) return;
  sweep.set_state(v1::JOB_STATE_FAILED);
  sweep.set_ended_trials(sweep.trials());
  sweep.clear_stopping();
  sweep.mutable_failure()->set_message(kKilled);
}

class LocalRuns : public Runs {
 public:
  explicit LocalRuns(JobStore store) : store_(std::move(store)) {}

  bool is_cluster() const override { return false; }
  absl::StatusOr<v1::ListNodesResponse> Nodes() override { return v1::ListNodesResponse(); }

  absl::StatusOr<std::vector<v1::Job>> List(int64_t limit) override {
    const std::scoped_lock lock(mutex_);
    ASSIGN_OR_RETURN(auto records, store_.UpTo(std::numeric_limits<int64_t>::max(), limit));
    std::vector<v1::Job> jobs;
    for (v1::JobRecord& record : records) {
      ASSIGN_OR_RETURN(jobs.emplace_back(), WithCurrentState(std::move(record)));
    }
    return jobs;
  }

  absl::StatusOr<v1::Job> Get(const std::string& id) override {
    const std::scoped_lock lock(mutex_);
    ASSIGN_OR_RETURN(v1::JobRecord record, store_.Find(id));
    return WithCurrentState(std::move(record));
  }

  absl::StatusOr<v1::JobDetails> Details(const std::string& id) override {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(store_.Find(id).status());
    return store_.Details(NumberOf(id));
  }

  absl::StatusOr<std::vector<v1::JobEvent>> Events(const std::string& id, int64_t after) override {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(store_.Find(id).status());
    return store_.Events(NumberOf(id), after);
  }

  absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) override {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(store_.Find(request.id()).status());
    return store_.Curves(request);
  }

  absl::Status Ask(const std::string& id, Action action, int64_t steps) override {
    ASSIGN_OR_RETURN(const v1::Job job, Get(id));
    if (job::HasEnded(job.state()) ||
        (action == Action::kProfile && job.state() != v1::JOB_STATE_RUNNING)) {
      return absl::FailedPreconditionError(
          absl::StrCat("job ", id, " is ", job::StateName(job.state())));
    }
    if (!IsAlive(NumberOf(id))) {
      return absl::FailedPreconditionError(absl::StrCat(
          "job ", id, " has no process; continue it with lockstep train --resume ", job.folder()));
    }
    return WriteFileAtomically(RequestOf(NumberOf(id)),
                               absl::StrCat(static_cast<int>(action), " ", steps));
  }

  absl::StatusOr<v1::Job> Annotate(const v1::AnnotateJobRequest& request) override {
    {
      const std::scoped_lock lock(mutex_);
      RETURN_IF_ERROR(store_.Update(request.id(),
                                    [&](v1::Job& job) { return history::Annotate(request, job); }));
    }
    return Get(request.id());
  }

  absl::Status Delete(const std::string& id, bool only_artifacts) override {
    if (only_artifacts)
      return BadInput("--artifacts: a local run's files are in its folder; delete that instead");
    ASSIGN_OR_RETURN(const v1::Job job, Get(id));
    if (IsAlive(NumberOf(id)))
      return absl::FailedPreconditionError("job " + id + " is running; stop it first");
    if (job.has_trial() && IsHeld(LockOfSweep(job.trial().sweep())))
      return absl::FailedPreconditionError("job " + id + " is a trial of a sweep that is running");
    const std::scoped_lock lock(mutex_);
    return store_.Delete(NumberOf(id));
  }

  // As a `lockstep train` of its own, into a new folder beside the earlier run's.
  absl::StatusOr<v1::Job> Resubmit(const v1::ResubmitJobRequest& request) override {
    ASSIGN_OR_RETURN(const v1::Job earlier, Get(request.id()));
    const Path beside = earlier.folder();
    const Path folder = UnusedPath(beside.parent_path(), beside.filename().string() + "-", "");
    std::vector<std::string> arguments = {"train", "--from=" + earlier.id(),
                                          "--out=" + folder.string()};
    for (const std::string& setting : request.settings()) arguments.push_back("--set=" + setting);
    const double started = UnixSeconds();
    ASSIGN_OR_RETURN(const auto command, BackgroundCommand::Start(std::move(arguments)));
    for (const Instant deadline = Now() + std::chrono::seconds(25); Now() < deadline;) {
      const bool ended = command.EndsWithin(std::chrono::milliseconds(50));
      ASSIGN_OR_RETURN(const std::optional<v1::Job> job, FindRunIn(*this, folder, started));
      // It has a version once its coordinator has accepted it.
      if (job && !job->version().empty()) return *job;
      if (ended) return BadInput(command.LastError());
    }
    return absl::UnavailableError("it is still being prepared, and will appear among the runs");
  }

  absl::StatusOr<v1::GetSweepResponse> GetSweep(const v1::GetSweepRequest& request) override {
    // First, since it may end at any moment.
    const bool alive = IsHeld(LockOfSweep(request.id()));
    const std::scoped_lock lock(mutex_);
    ASSIGN_OR_RETURN(v1::GetSweepResponse response, SweepStore(store_).Get(request));
    if (alive) return response;
    EndKilled(*response.mutable_sweep());
    for (v1::SweepTrial& trial : *response.mutable_trials()) {
      if (!HasEnded(trial)) trial.set_state(v1::TRIAL_STATE_CANCELLED);
    }
    return response;
  }

  absl::StatusOr<v1::ListSweepsResponse> ListSweeps(const v1::ListSweepsRequest& request) override {
    const std::scoped_lock lock(mutex_);
    ASSIGN_OR_RETURN(v1::ListSweepsResponse response, SweepStore(store_).List(request));
    for (v1::Sweep& sweep : *response.mutable_sweeps()) {
      if (job::HasEnded(sweep.state()) || IsHeld(LockOfSweep(sweep.id()))) continue;
      // It may have ended just now.
      ASSIGN_OR_RETURN(sweep, SweepStore(store_).Find(sweep.id()));
      EndKilled(sweep);
    }
    return response;
  }

  absl::Status CancelSweep(const std::string& id) override {
    const std::scoped_lock lock(mutex_);
    RETURN_IF_ERROR(SweepStore(store_).Find(id).status());
    return IsHeld(LockOfSweep(id)) ? WriteFileAtomically(CancellationOf(id), "") : absl::OkStatus();
  }

  std::vector<RunFile> Files(const v1::Job& job) override {
    std::vector<RunFile> files;
    if (!OwnsItsFolder(job)) return files;
    const Path folder = job.folder();
    for (const char* name : {"model.safetensors", "best.safetensors", "trace.json"}) {
      if (Exists(folder / name)) files.push_back({name});
    }
    for (const Path& file : Entries(folder / "checkpoints")) {
      if (file.extension() == ".safetensors") files.push_back({"checkpoints" / file.filename()});
    }
    return files;
  }

  absl::Status CheckReadable(const v1::Job& job, const RunFile& file) override {
    return OpenForReading(Path(job.folder()) / file.name).status();
  }

  absl::Status Read(const v1::Job& job, const RunFile& file, const ByteSink& sink) override {
    return ReadInChunks(Path(job.folder()) / file.name, sink);
  }

 private:
  // A run that was killed could not say so.
  absl::StatusOr<v1::Job> WithCurrentState(v1::JobRecord record) const {
    const auto active = [&] { return record.job().state() < v1::JOB_STATE_PAUSED; };
    if (active() && !IsAlive(NumberOf(record.job().id()))) {
      // It may have ended just now.
      ASSIGN_OR_RETURN(record, store_.Find(std::string(record.job().id())));
      if (active()) {
        record.mutable_job()->set_state(v1::JOB_STATE_FAILED);
        record.mutable_job()->mutable_failure()->set_message(kKilled);
      }
    }
    return std::move(*record.mutable_job());
  }

  std::mutex mutex_;
  JobStore store_;
};

}  // namespace

Path LocalRunsFolder() { return StateFolder() / "local-runs"; }
bool HasLocalRuns() { return Exists(DatabaseFile()); }

absl::StatusOr<std::unique_ptr<Runs>> OpenLocalRuns() {
  ASSIGN_OR_RETURN(const Descriptor lock, LockAll());
  ASSIGN_OR_RETURN(JobStore store, JobStore::Open(DatabaseFile(), /*durable=*/false));
  return std::make_unique<LocalRuns>(std::move(store));
}

absl::StatusOr<std::optional<v1::Job>> FindRunIn(Runs& runs, const Path& folder, double since) {
  const std::string recorded = Printable(RealPath(folder).string());
  ASSIGN_OR_RETURN(const std::vector<v1::Job> latest, runs.List(1000));
  const auto found = std::ranges::find_if(latest, [&](const v1::Job& job) {
    return job.folder() == recorded && job.submitted_at() >= since;
  });
  return found == latest.end() ? std::nullopt : std::optional(*found);
}

absl::StatusOr<std::unique_ptr<LocalRun>> LocalRun::Begin(const v1::JobSpec& spec,
                                                          const Path& folder) {
  ASSIGN_OR_RETURN(const Descriptor all, LockAll());
  ASSIGN_OR_RETURN(JobStore store, JobStore::Open(DatabaseFile(), /*durable=*/false));
  ASSIGN_OR_RETURN(const int64_t id, store.NextId());
  ASSIGN_OR_RETURN(Descriptor lock, LockFile(LockOf(id), 1));
  RemoveFile(RequestOf(id));
  std::unique_ptr<LocalRun> run(
      new LocalRun(std::move(store), id, std::move(lock), RealPath(folder)));
  v1::JobRecord record;
  v1::Job& job = *record.mutable_job();
  job.set_id(absl::StrCat(id));
  *job.mutable_spec() = spec;
  job.set_state(v1::JOB_STATE_QUEUED);
  job.set_submitted_at(UnixSeconds());
  job.set_folder(Printable(run->folder_.string()));
  // The run's coordinator refuses bad ones.
  TakeTagsOfSpec(job).IgnoreError();
  RETURN_IF_ERROR(run->store_.Save(id, record, {}));
  return run;
}

LocalRun::~LocalRun() {
  RemoveFile(RequestOf(id_));
  RemoveFile(LockOf(id_));
}

absl::Status LocalRun::Save(v1::Job job, const News& news) {
  job.set_folder(Printable(folder_.string()));
  const auto replace = [&](v1::Job& stored) {
    CopyAnnotations(stored, job);
    stored = std::move(job);
    return absl::OkStatus();
  };
  return store_.Update(absl::StrCat(id_), replace, news);
}

void LocalRun::AddAnnotations(v1::Job& job) const {
  if (const auto stored = store_.Find(absl::StrCat(id_)); stored.ok())
    CopyAnnotations(stored->job(), job);
}

std::optional<std::pair<Runs::Action, int64_t>> LocalRun::TakeRequest() const {
  // Renamed first, so that one which comes meanwhile is not lost.
  const Path taken = LockOf(id_).concat(".taken");
  if (rename(RequestOf(id_).c_str(), taken.c_str()) != 0) return std::nullopt;
  std::istringstream words(ReadFile(taken, 100).value_or(""));
  RemoveFile(taken);
  int action = 0;
  int64_t steps = 0;
  if (!(words >> action >> steps)) return std::nullopt;
  return std::pair(static_cast<Runs::Action>(action), steps);
}

absl::StatusOr<std::unique_ptr<LocalSweep>> LocalSweep::Begin(
    const job::Sweep& plan, std::string_view job_bytes, const Path& folder,
    const std::vector<std::string>& settings) {
  ASSIGN_OR_RETURN(const Descriptor all, LockAll());
  ASSIGN_OR_RETURN(JobStore store, JobStore::Open(DatabaseFile(), /*durable=*/false));
  std::unique_ptr<LocalSweep> entry(new LocalSweep(std::move(store)));
  const SweepStore sweeps(entry->store_);
  ASSIGN_OR_RETURN(const int64_t id, sweeps.NextId());
  v1::Sweep sweep;
  sweep.set_id(absl::StrCat(id));
  sweep.set_state(v1::JOB_STATE_RUNNING);
  sweep.set_folder(RealPath(folder).string());
  sweep.mutable_settings()->Assign(settings.begin(), settings.end());
  ASSIGN_OR_RETURN(entry->lock_, LockFile(LockOfSweep(sweep.id()), 1));
  RemoveFile(CancellationOf(sweep.id()));
  RETURN_IF_ERROR(WriteFileAtomically(SnapshotOf(sweep.id()), job_bytes));
  ASSIGN_OR_RETURN(SweepDriver driver, SweepDriver::Create(sweeps, std::move(sweep), plan));
  entry->driver_ = std::make_unique<SweepDriver>(std::move(driver));
  return entry;
}

absl::Status LocalSweep::HandOver() const {
  return BackgroundCommand::Start({"sweep", "--local", "--take-over=" + driver_->sweep().id()},
                                  &lock_)
      .status();
}

absl::StatusOr<std::unique_ptr<LocalSweep>> LocalSweep::TakeOver(const std::string& id) {
  ASSIGN_OR_RETURN(JobStore store, JobStore::Open(DatabaseFile(), /*durable=*/false));
  std::unique_ptr<LocalSweep> entry(new LocalSweep(std::move(store)));
  ASSIGN_OR_RETURN(SweepDriver driver, SweepDriver::Open(SweepStore(entry->store_), id));
  entry->driver_ = std::make_unique<SweepDriver>(std::move(driver));
  return entry;
}

LocalSweep::~LocalSweep() {
  if (!driver_ || !job::HasEnded(driver_->sweep().state())) return;
  RemoveFile(job_snapshot());
  RemoveFile(CancellationOf(driver_->sweep().id()));
  RemoveFile(LockOfSweep(driver_->sweep().id()));
}

Path LocalSweep::job_snapshot() const { return SnapshotOf(driver_->sweep().id()); }

bool LocalSweep::IsCancelled() const { return Exists(CancellationOf(driver_->sweep().id())); }

absl::Status LocalSweep::Mark(const std::string& job, const v1::Trial& trial) {
  return store_.Update(job, [&](v1::Job& stored) {
    *stored.mutable_trial() = trial;
    return absl::OkStatus();
  });
}

}  // namespace lockstep::history
