#include "history/cluster_runs.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_format.h>

#include "rpc/checkpoint_download.h"

namespace lockstep::history {
namespace {

// Null if the file is a single artifact.
const v1::Checkpoint* CheckpointInParts(const v1::Job& job, const RunFile& file) {
  const auto found = std::ranges::find(job.checkpoints(), file.sha256, &v1::Checkpoint::sha256);
  return found == job.checkpoints().end() || found->parts().empty() ? nullptr : &*found;
}

class ClusterRuns : public Runs {
 public:
  explicit ClusterRuns(rpc::CoordinatorClient client) : client_(std::move(client)) {}

  bool is_cluster() const override { return true; }

  absl::StatusOr<std::vector<v1::Job>> List(int64_t limit) override {
    std::vector<v1::Job> jobs;
    v1::ListJobsRequest request;
    do {
      request.set_page_size(
          static_cast<int32_t>(std::min<int64_t>(1000, limit - std::ssize(jobs))));
      ASSIGN_OR_RETURN(v1::ListJobsResponse page, client_.ListJobs(request));
      std::ranges::move(*page.mutable_jobs(), std::back_inserter(jobs));
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty() && std::ssize(jobs) < limit);
    return jobs;
  }

  absl::StatusOr<v1::ListNodesResponse> Nodes() override { return client_.ListNodes(); }
  absl::StatusOr<v1::Job> Get(const std::string& id) override { return client_.GetJob(id); }
  absl::StatusOr<v1::JobDetails> Details(const std::string& id) override {
    return client_.GetDetails(id);
  }

  absl::StatusOr<std::vector<v1::JobEvent>> Events(const std::string& id, int64_t after) override {
    return client_.ListEvents(id, after);
  }

  absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) override {
    return client_.GetCurves(request);
  }

  absl::Status Ask(const std::string& id, Action action, int64_t steps) override {
    if (action == Action::kPause) return client_.Pause(id).status();
    if (action == Action::kResume) return client_.Resume(id).status();
    if (action == Action::kCancel) return client_.Cancel(id).status();
    return client_.Profile(id, steps).status();
  }

  absl::StatusOr<v1::Job> Annotate(const v1::AnnotateJobRequest& request) override {
    return client_.Annotate(request);
  }

  absl::Status Delete(const std::string& id, bool only_artifacts) override {
    return client_.Delete(id, only_artifacts);
  }

  absl::StatusOr<v1::Job> Resubmit(const v1::ResubmitJobRequest& request) override {
    return client_.Resubmit(request);
  }

  absl::StatusOr<v1::GetSweepResponse> GetSweep(const v1::GetSweepRequest& request) override {
    return client_.GetSweep(request);
  }

  absl::StatusOr<v1::ListSweepsResponse> ListSweeps(const v1::ListSweepsRequest& request) override {
    return client_.ListSweeps(request);
  }

  absl::Status CancelSweep(const std::string& id) override {
    v1::CancelSweepRequest request;
    request.set_id(id);
    return client_.CancelSweep(request).status();
  }

  std::vector<RunFile> Files(const v1::Job& job) override {
    std::vector<RunFile> files = {{"model.safetensors", job.weights_sha256()},
                                  {"trace.json", job.trace_sha256()}};
    for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
      files.push_back({absl::StrFormat("checkpoints/step-%08d.safetensors", checkpoint.steps()),
                       checkpoint.sha256()});
    }
    std::erase_if(files, [](const RunFile& file) { return file.sha256.empty(); });
    return files;
  }

  absl::Status CheckReadable(const v1::Job& job, const RunFile& file) override {
    std::vector<std::string> artifacts = {file.sha256};
    if (const v1::Checkpoint* checkpoint = CheckpointInParts(job, file))
      artifacts.assign(checkpoint->parts().begin(), checkpoint->parts().end());
    const auto stop = [](std::string_view /*first*/) { return absl::CancelledError(); };
    for (const std::string& sha256 : artifacts) {
      const absl::Status status = client_.Read(sha256, stop);
      RETURN_IF_ERROR(absl::IsCancelled(status) ? absl::OkStatus() : status);
    }
    return absl::OkStatus();
  }

  absl::Status Read(const v1::Job& job, const RunFile& file, const ByteSink& sink) override {
    const v1::Checkpoint* checkpoint = CheckpointInParts(job, file);
    if (checkpoint == nullptr) return client_.Read(file.sha256, sink);
    // Its parts are interleaved, so they can be put in order only on a disk.
    ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
    RETURN_IF_ERROR(rpc::DownloadCheckpoint(client_, *checkpoint, folder.path() / "joined"));
    return ReadInChunks(folder.path() / "joined", sink);
  }

 private:
  const rpc::CoordinatorClient client_;
};

}  // namespace

std::unique_ptr<Runs> NewClusterRuns(rpc::CoordinatorClient client) {
  return std::make_unique<ClusterRuns>(std::move(client));
}

}  // namespace lockstep::history
