#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/status.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::history {

// A result of a job.
struct RunFile {
  // Its place in a run's folder.
  std::string name;
  // Empty unless a coordinator has it.
  std::string sha256;
};

// The jobs of a cluster, or the runs of `lockstep train` on this machine, as commands and the web
// page see both. An id that is not known gives NOT_FOUND. Thread-safe.
class Runs {
 public:
  enum class Action : uint8_t { kPause, kResume, kCancel, kProfile };

  static constexpr int64_t kUsualTraceSteps = 20;

  virtual ~Runs() = default;

  virtual bool is_cluster() const = 0;
  // Newest first.
  virtual absl::StatusOr<std::vector<v1::Job>> List(int64_t limit) = 0;
  virtual absl::StatusOr<v1::ListNodesResponse> Nodes() = 0;

  virtual absl::StatusOr<v1::Job> Get(const std::string& id) = 0;
  virtual absl::StatusOr<v1::JobDetails> Details(const std::string& id) = 0;
  // The next few.
  virtual absl::StatusOr<std::vector<v1::JobEvent>> Events(const std::string& id,
                                                           int64_t after) = 0;
  virtual absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) = 0;

  // Returns at once. `steps` are those to trace.
  virtual absl::Status Ask(const std::string& id, Action action, int64_t steps) = 0;

  // As the RPCs do.
  virtual absl::StatusOr<v1::Job> Annotate(const v1::AnnotateJobRequest& request) = 0;
  // A local run keeps its folder.
  virtual absl::Status Delete(const std::string& id, bool only_artifacts) = 0;
  virtual absl::StatusOr<v1::Job> Resubmit(const v1::ResubmitJobRequest& request) = 0;
  virtual absl::StatusOr<v1::GetSweepResponse> GetSweep(const v1::GetSweepRequest& request) = 0;
  virtual absl::StatusOr<v1::ListSweepsResponse> ListSweeps(
      const v1::ListSweepsRequest& request) = 0;
  virtual absl::Status CancelSweep(const std::string& id) = 0;

  virtual std::vector<RunFile> Files(const v1::Job& job) = 0;
  // Fails as Read would for a file that is missing or forbidden, but without reading it through.
  virtual absl::Status CheckReadable(const v1::Job& job, const RunFile& file) = 0;
  // Streams one of the job's Files.
  virtual absl::Status Read(const v1::Job& job, const RunFile& file, const ByteSink& sink) = 0;
};

// With all of its trials beyond that number.
absl::StatusOr<v1::GetSweepResponse> ReadSweep(Runs& runs, const std::string& id,
                                               int after_trial = 0);
// Newest first.
absl::StatusOr<std::vector<v1::Sweep>> ReadSweeps(Runs& runs, int limit);

// Moves through a job's curves, a page at a time.
class CurveReader {
 public:
  explicit CurveReader(const std::string& id) { position_.set_id(id); }

  // Passes on each page that has come since the last call. One that `take` refuses comes again.
  absl::Status ReadNew(Runs& runs,
                       const std::function<absl::Status(const v1::GetCurvesResponse&)>& take);
  // What lies beyond this step will come again.
  void GoBackTo(int64_t step);

 private:
  v1::GetCurvesRequest position_;
};

// Every step and evaluation of these jobs, with a heading.
absl::Status WriteCurvesCsv(Runs& runs, const std::vector<std::string>& ids, const ByteSink& sink);

}  // namespace lockstep::history
