#pragma once

#include <span>
#include <string>
#include <vector>

#include "history/job_store.h"

namespace lockstep::history {

// The sweeps in a JobStore's database, which must outlive this. Not thread-safe.
class SweepStore {
 public:
  explicit SweepStore(const JobStore& jobs) : database_(jobs.database()) {}

  absl::StatusOr<int64_t> NextId() const;
  // Writes the sweep and these of its trials, together. A trial that is no longer pending lets go
  // of its job, and a sweep that has ended of its artifacts.
  absl::Status Save(const v1::Sweep& sweep, std::span<const v1::SweepTrial> trials) const;

  // Writes a pending trial with the job that it is to become.
  absl::Status Hold(const std::string& id, const v1::SweepTrial& trial,
                    const v1::JobRecord& record) const;
  absl::StatusOr<v1::JobRecord> Held(const std::string& id, int trial) const;

  // As the RPCs of these names do.
  absl::StatusOr<v1::GetSweepResponse> Get(const v1::GetSweepRequest& request) const;
  absl::StatusOr<v1::ListSweepsResponse> List(const v1::ListSweepsRequest& request) const;

  absl::StatusOr<v1::Sweep> Find(const std::string& id) const;
  absl::StatusOr<std::vector<v1::SweepTrial>> Trials(const std::string& id) const;
  absl::StatusOr<std::vector<v1::Sweep>> Unfinished() const;
  // Deletes the sweeps that ended before then, in seconds since 1970.
  absl::Status DeleteEndedBefore(double time) const;

 private:
  const Database& database_;
};

}  // namespace lockstep::history
