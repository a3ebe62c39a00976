#include "coordinator/job_store.h"

#include <array>
#include <utility>

#include "job/complete.h"

namespace lockstep::coordinator {
namespace {

// `PRAGMA user_version` is the format's version. A later one must migrate from each earlier one.
constexpr int64_t kFormatVersion = 2;

constexpr auto kSchema = std::to_array<std::string_view>({
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, state INTEGER NOT NULL,"
    " request_id BLOB NOT NULL, record BLOB NOT NULL)",
    "CREATE INDEX jobs_by_state ON jobs (state)",
    "CREATE INDEX jobs_by_request ON jobs (request_id)",
    "CREATE TABLE events (job INTEGER NOT NULL, sequence INTEGER NOT NULL, event BLOB NOT NULL,"
    " PRIMARY KEY (job, sequence)) WITHOUT ROWID",
});

// Format 1 had no checkpoints or members, and fewer keys in a job. The nodes of its running jobs
// are of an earlier version, and so are refused: those jobs go back to the queue.
absl::Status MigrateFromFormat1(const Database& database) {
  ASSIGN_OR_RETURN(const int64_t last, database.Integer("SELECT max(id) FROM jobs"));
  for (int64_t id = 1; id <= last; ++id) {
    v1::JobRecord record;
    RETURN_IF_ERROR(
        database.Run("SELECT record FROM jobs WHERE id = ?", {id}, [&](const auto& row) {
          if (record.ParseFromString(row.Bytes(0))) return absl::OkStatus();
          return absl::DataLossError(database.path().string() + ": holds a damaged record");
        }));
    if (!record.has_job()) continue;
    record.DiscardUnknownFields();
    record.clear_servers();
    record.clear_setbacks();
    v1::Job& job = *record.mutable_job();
    if (job.state() == v1::JOB_STATE_RUNNING) job.set_state(v1::JOB_STATE_QUEUED);
    RETURN_IF_ERROR(At("job " + job.id(), job::Complete(*job.mutable_spec())));
    RETURN_IF_ERROR(database.Run("UPDATE jobs SET state = ?, record = ? WHERE id = ?",
                                 {int64_t{job.state()}, record.SerializeAsString(), id}));
  }
  return absl::OkStatus();
}

absl::Status CreateTables(const Database& database) {
  for (const std::string_view statement : kSchema) RETURN_IF_ERROR(database.Run(statement));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobStore> JobStore::Open(const Path& file) {
  ASSIGN_OR_RETURN(Database database, Database::Open(file));
  ASSIGN_OR_RETURN(const int64_t version, database.Integer("PRAGMA user_version"));
  if (version > kFormatVersion) {
    return BadInput(file.string(), ": has format ", version, ", from a later version of lockstep");
  }
  if (version < kFormatVersion) {
    RETURN_IF_ERROR(database.Transaction([&]() -> absl::Status {
      RETURN_IF_ERROR(version == 0 ? CreateTables(database) : MigrateFromFormat1(database));
      return database.Run(absl::StrCat("PRAGMA user_version = ", kFormatVersion));
    }));
  }
  return JobStore(std::move(database));
}

absl::Status JobStore::Save(int64_t id, const v1::JobRecord& record,
                            std::span<const v1::JobEvent> events) {
  return database_.Transaction([&]() -> absl::Status {
    for (const v1::JobEvent& event : events) {
      RETURN_IF_ERROR(database_.Run("INSERT INTO events VALUES (?, ?, ?)",
                                    {id, event.sequence(), event.SerializeAsString()}));
    }
    return database_.Run(
        "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?)",
        {id, int64_t{record.job().state()}, record.request_id(), record.SerializeAsString()});
  });
}

absl::StatusOr<int64_t> JobStore::NextId() const {
  ASSIGN_OR_RETURN(const int64_t last,
                   database_.Integer("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'"));
  return last + 1;
}

absl::StatusOr<int64_t> JobStore::FindRequest(const std::string& request_id) const {
  if (request_id.empty()) return 0;
  return database_.Integer("SELECT id FROM jobs WHERE request_id = ?", {request_id});
}

template <class Message>
absl::StatusOr<std::vector<Message>> JobStore::Select(
    std::string_view sql, std::initializer_list<Database::Parameter> parameters) const {
  std::vector<Message> messages;
  RETURN_IF_ERROR(database_.Run(sql, parameters, [&](const Database::Row& row) {
    if (messages.emplace_back().ParseFromString(row.Bytes(0))) return absl::OkStatus();
    return absl::DataLossError(database_.path().string() + ": holds a damaged record");
  }));
  return messages;
}

absl::StatusOr<std::vector<v1::JobRecord>> JobStore::Unfinished() const {
  return Select<v1::JobRecord>("SELECT record FROM jobs WHERE state < ? ORDER BY id",
                               {int64_t{v1::JOB_STATE_SUCCEEDED}});
}

absl::StatusOr<std::vector<v1::JobRecord>> JobStore::UpTo(int64_t last_id, int64_t limit) const {
  return Select<v1::JobRecord>("SELECT record FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT ?",
                               {last_id, limit});
}

absl::StatusOr<std::vector<v1::JobEvent>> JobStore::Events(int64_t id, int64_t after,
                                                           int64_t limit) const {
  return Select<v1::JobEvent>(
      "SELECT event FROM events WHERE job = ? AND sequence > ? ORDER BY sequence LIMIT ?",
      {id, after, limit});
}

}  // namespace lockstep::coordinator
