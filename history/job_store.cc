#include "history/job_store.h"

#include <array>
#include <span>
#include <utility>

#include <absl/strings/numbers.h>

#include "base/text.h"
#include "history/curve_tables.h"
#include "job/complete.h"
#include "job/state.h"

namespace lockstep::history {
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

constexpr auto kAddedInFormat2 = std::to_array<std::string_view>({
    "CREATE TABLE curves (job INTEGER NOT NULL, block INTEGER NOT NULL, summary BLOB NOT NULL,"
    " curve BLOB NOT NULL, PRIMARY KEY (job, block))",
    "CREATE TABLE evaluations (job INTEGER NOT NULL, step INTEGER NOT NULL, point BLOB NOT NULL,"
    " PRIMARY KEY (job, step)) WITHOUT ROWID",
    "CREATE TABLE details (job INTEGER NOT NULL, part INTEGER NOT NULL, details BLOB NOT NULL,"
    " PRIMARY KEY (job, part))",
});

absl::Status RunAll(const Database& database, std::span<const std::string_view> statements) {
  for (const std::string_view statement : statements) RETURN_IF_ERROR(database.Run(statement));
  return absl::OkStatus();
}

absl::Status SaveDetails(const Database& database, int64_t id, const v1::JobDetails& details) {
  std::array<v1::JobDetails, 2> parts;
  if (details.has_profile()) *parts[0].mutable_profile() = details.profile();
  if (details.has_confusion()) *parts[1].mutable_confusion() = details.confusion();
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    if (const std::string bytes = parts[i].SerializeAsString(); !bytes.empty()) {
      RETURN_IF_ERROR(
          database.Run("INSERT OR REPLACE INTO details VALUES (?, ?, ?)", {id, i, bytes}));
    }
  }
  return absl::OkStatus();
}

// Format 1 had no checkpoints, members or curves, and fewer keys in a job. The nodes of its running
// jobs are of an earlier version, and so are refused: those jobs go back to the queue.
absl::Status MigrateFromFormat1(const Database& database) {
  ASSIGN_OR_RETURN(const int64_t last, database.Integer("SELECT max(id) FROM jobs"));
  for (int64_t id = 1; id <= last; ++id) {
    ASSIGN_OR_RETURN(auto found,
                     database.Select<v1::JobRecord>("SELECT record FROM jobs WHERE id = ?", {id}));
    if (found.empty()) continue;
    ASSIGN_OR_RETURN(const auto events,
                     database.Select<v1::JobEvent>(
                         "SELECT event FROM events WHERE job = ? ORDER BY sequence", {id}));
    RETURN_IF_ERROR(AddEvaluations(database, id, events));
    v1::JobRecord& record = found[0];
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

}  // namespace

int64_t NumberOf(const std::string& id) {
  int64_t number = 0;
  return absl::SimpleAtoi(id, &number) && absl::StrCat(number) == id ? number : 0;
}

absl::StatusOr<JobStore> JobStore::Open(const Path& file, bool durable) {
  ASSIGN_OR_RETURN(Database database, Database::Open(file, durable));
  ASSIGN_OR_RETURN(const int64_t version, database.Integer("PRAGMA user_version"));
  if (version > kFormatVersion) {
    return BadInput(file.string(), ": has format ", version, ", from a later version of lockstep");
  }
  if (version < kFormatVersion) {
    RETURN_IF_ERROR(database.Transaction([&]() -> absl::Status {
      RETURN_IF_ERROR(RunAll(database, kAddedInFormat2));
      RETURN_IF_ERROR(version == 0 ? RunAll(database, kSchema) : MigrateFromFormat1(database));
      return database.Run(absl::StrCat("PRAGMA user_version = ", kFormatVersion));
    }));
  }
  return JobStore(std::move(database));
}

absl::Status JobStore::Save(int64_t id, const v1::JobRecord& record, const News& news) {
  return database_.Transaction([&]() -> absl::Status {
    RETURN_IF_ERROR(AddEvaluations(database_, id, news.events));
    RETURN_IF_ERROR(AddCurve(database_, id, news.curve));
    RETURN_IF_ERROR(SaveDetails(database_, id, news.details));
    for (const v1::JobEvent& event : news.events) {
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

absl::StatusOr<std::vector<v1::JobRecord>> JobStore::Unfinished() const {
  return database_.Select<v1::JobRecord>("SELECT record FROM jobs WHERE state < ? ORDER BY id",
                                         {int64_t{v1::JOB_STATE_SUCCEEDED}});
}

absl::StatusOr<std::vector<v1::JobRecord>> JobStore::UpTo(int64_t last_id, int64_t limit) const {
  return database_.Select<v1::JobRecord>(
      "SELECT record FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT ?", {last_id, limit});
}

absl::StatusOr<std::vector<v1::JobEvent>> JobStore::Events(int64_t id, int64_t after) const {
  return database_.Select<v1::JobEvent>(
      "SELECT event FROM events WHERE job = ? AND sequence > ? ORDER BY sequence LIMIT ?",
      {id, after, int64_t{job::kEventsInUpdate}});
}

absl::StatusOr<v1::JobRecord> JobStore::Find(const std::string& id) const {
  ASSIGN_OR_RETURN(std::vector<v1::JobRecord> found, UpTo(NumberOf(id), 1));
  if (!found.empty() && found[0].job().id() == id) return std::move(found[0]);
  return absl::NotFoundError("there is no job " + Quoted(id));
}

absl::StatusOr<v1::JobDetails> JobStore::Details(int64_t id) const {
  ASSIGN_OR_RETURN(const auto parts, database_.Select<v1::JobDetails>(
                                         "SELECT details FROM details WHERE job = ?", {id}));
  v1::JobDetails details;
  for (const v1::JobDetails& part : parts) details.MergeFrom(part);
  return details;
}

absl::StatusOr<v1::GetCurvesResponse> JobStore::Curves(const v1::GetCurvesRequest& request) const {
  return ReadCurves(database_, NumberOf(request.id()), request);
}

}  // namespace lockstep::history
