#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "coordinator/database.h"
#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// Jobs and their events, on disk. A job's id is its row number in decimal. Not thread-safe.
class JobStore {
 public:
  static absl::StatusOr<JobStore> Open(const Path& file);

  // Writes the record and adds the events, together.
  absl::Status Save(int64_t id, const v1::JobRecord& record, std::span<const v1::JobEvent> events);

  absl::StatusOr<int64_t> NextId() const;
  // 0 if there is none.
  absl::StatusOr<int64_t> FindRequest(const std::string& request_id) const;

  absl::StatusOr<std::vector<v1::JobRecord>> Unfinished() const;
  // At most `limit` jobs with ids up to `last_id`, newest first.
  absl::StatusOr<std::vector<v1::JobRecord>> UpTo(int64_t last_id, int64_t limit) const;
  absl::StatusOr<std::vector<v1::JobEvent>> Events(int64_t id, int64_t after, int64_t limit) const;

 private:
  explicit JobStore(Database database) : database_(std::move(database)) {}

  template <class Message>
  absl::StatusOr<std::vector<Message>> Select(
      std::string_view sql, std::initializer_list<Database::Parameter> parameters) const;

  Database database_;
};

}  // namespace lockstep::coordinator
