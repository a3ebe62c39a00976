#include "history/local_runs.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <sstream>

#include "base/clock.h"
#include "base/text.h"
#include "job/state.h"

namespace lockstep::history {
namespace {

Path DatabaseFile() { return LocalRunsFolder() / "jobs.db"; }
Path LockOf(int64_t id) { return LocalRunsFolder() / "running" / absl::StrCat(id); }
Path RequestOf(int64_t id) { return LockOf(id).concat(".asked"); }

// While it is held, nobody else creates the database or takes an id.
absl::StatusOr<Descriptor> LockAll() {
  RETURN_IF_ERROR(CreatePrivateFolder(LocalRunsFolder()));
  RETURN_IF_ERROR(CreateFolders(LocalRunsFolder() / "running"));
  return LockFile(LocalRunsFolder() / "lock", 20);
}

bool IsAlive(int64_t id) {
  const Descriptor lock(open(LockOf(id).c_str(), O_RDONLY | O_CLOEXEC));
  return lock.get() >= 0 && flock(lock.get(), LOCK_SH | LOCK_NB) != 0;
}

// A later run may have taken the folder over.
bool OwnsItsFolder(const v1::Job& job) {
  const std::string summary = ReadFile(Path(job.folder()) / "summary.json", 1 << 20).value_or("");
  return summary.find(absl::StrCat(R"("job": ")", job.id(), "\"")) != std::string::npos;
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
      ASSIGN_OR_RETURN(jobs.emplace_back(), AsItStands(std::move(record)));
    }
    return jobs;
  }

  absl::StatusOr<v1::Job> Get(const std::string& id) override {
    const std::scoped_lock lock(mutex_);
    ASSIGN_OR_RETURN(v1::JobRecord record, store_.Find(id));
    return AsItStands(std::move(record));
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

  absl::Status Read(const v1::Job& job, const RunFile& file, const Sink& sink) override {
    return ReadInChunks(Path(job.folder()) / file.name, sink);
  }

 private:
  // A run that was killed could not say so.
  absl::StatusOr<v1::Job> AsItStands(v1::JobRecord record) const {
    const auto active = [&] { return record.job().state() < v1::JOB_STATE_PAUSED; };
    if (active() && !IsAlive(NumberOf(record.job().id()))) {
      // It may have ended just now.
      ASSIGN_OR_RETURN(record, store_.Find(std::string(record.job().id())));
      if (active()) {
        record.mutable_job()->set_state(v1::JOB_STATE_FAILED);
        record.mutable_job()->mutable_failure()->set_message("its process ended without a result");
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

absl::StatusOr<std::unique_ptr<LocalRun>> LocalRun::Begin(const v1::JobSpec& spec,
                                                          const Path& folder) {
  ASSIGN_OR_RETURN(const Descriptor all, LockAll());
  ASSIGN_OR_RETURN(JobStore store, JobStore::Open(DatabaseFile(), /*durable=*/false));
  ASSIGN_OR_RETURN(const int64_t id, store.NextId());
  ASSIGN_OR_RETURN(Descriptor lock, LockFile(LockOf(id), 1));
  RemoveFile(RequestOf(id));
  std::unique_ptr<LocalRun> run(
      new LocalRun(std::move(store), id, std::move(lock), RealPath(folder)));
  v1::Job job;
  job.set_id(absl::StrCat(id));
  *job.mutable_spec() = spec;
  job.set_state(v1::JOB_STATE_QUEUED);
  job.set_submitted_at(UnixSeconds());
  RETURN_IF_ERROR(run->Save(std::move(job), {}));
  return run;
}

LocalRun::~LocalRun() {
  RemoveFile(RequestOf(id_));
  RemoveFile(LockOf(id_));
}

absl::Status LocalRun::Save(v1::Job job, const News& news) {
  v1::JobRecord record;
  job.set_folder(Printable(folder_.string()));
  *record.mutable_job() = std::move(job);
  return store_.Save(id_, record, news);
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

}  // namespace lockstep::history
