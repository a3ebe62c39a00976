#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "history/database.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::history {

// 0 if the text is no job's id.
int64_t NumberOf(const std::string& id);

// What a job adds to its history at one time.
struct News {
  std::vector<v1::JobEvent> events;
  // It follows what is stored.
  v1::Curve curve;
  // Each part that is set replaces the stored one.
  v1::JobDetails details;
  // The curves and evaluations beyond this step are dropped, those above included.
  std::optional<int64_t> kept_steps;
  // Whether its webhook is still to be called, if that changes.
  std::optional<bool> owes_webhook_call;
};

// Those that a job has a use for.
std::set<std::string> ArtifactsOf(const v1::JobRecord& record);

// Jobs and their histories, on disk. A job's id is its row number in decimal. Not thread-safe.
class JobStore {
 public:
  static absl::StatusOr<JobStore> Open(const Path& file, bool durable = true);

  // Writes the record and adds the news, together.
  absl::Status Save(int64_t id, const v1::JobRecord& record, const News& news);
  // The same for a change to the stored job, which no other process can come between.
  absl::Status Update(const std::string& id, const std::function<absl::Status(v1::Job&)>& change,
                      const News& news = {});
  absl::StatusOr<std::vector<v1::JobRecord>> OwingWebhookCalls() const;

  // The job and all of its history.
  absl::Status Delete(int64_t id);
  // The oldest few of the jobs that ended before then, in seconds since 1970.
  absl::StatusOr<std::vector<v1::JobRecord>> EndedBefore(double time) const;

  // Whether any job or sweep has a use for the artifact, and all for which one does.
  absl::StatusOr<bool> Uses(const std::string& sha256) const;
  // The next few that do, in order of their ids.
  absl::StatusOr<std::vector<v1::JobRecord>> JobsUsing(const std::string& sha256,
                                                       int64_t after) const;
  // The accounts that have shown that they have an artifact's bytes.
  absl::Status AddUploader(const std::string& sha256, const std::string& account);
  absl::StatusOr<bool> HasUploaded(const std::string& sha256, const std::string& account) const;
  absl::Status ForgetUploaders(const std::string& sha256);
  absl::StatusOr<std::vector<std::string>> Artifacts() const;

  // One that says nothing is forgotten.
  absl::Status SaveMark(const v1::NodeMark& mark);
  absl::StatusOr<std::vector<v1::NodeMark>> Marks() const;

  // Writes the database as it is now, while others go on changing it. The file must be empty.
  absl::Status CopyTo(const Path& file) const;

  const Path& path() const { return database_.path(); }
  // For a SweepStore.
  const Database& database() const { return database_; }

  absl::StatusOr<int64_t> NextId() const;
  // 0 if there is none.
  absl::StatusOr<int64_t> FindRequest(const std::string& request_id) const;

  absl::StatusOr<std::vector<v1::JobRecord>> Unfinished() const;
  absl::StatusOr<v1::JobRecord> Find(const std::string& id) const;
  // At most `limit` jobs with ids up to `last_id`, newest first.
  absl::StatusOr<std::vector<v1::JobRecord>> UpTo(int64_t last_id, int64_t limit) const;
  absl::StatusOr<std::vector<v1::JobEvent>> Events(int64_t id, int64_t after) const;
  absl::StatusOr<v1::JobDetails> Details(int64_t id) const;
  absl::StatusOr<v1::GetCurvesResponse> Curves(const v1::GetCurvesRequest& request) const;

 private:
  explicit JobStore(Database database) : database_(std::move(database)) {}

  absl::Status Write(int64_t id, const v1::JobRecord& record, const News& news);

  Database database_;
};

}  // namespace lockstep::history
