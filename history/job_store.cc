#include "history/job_store.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include <absl/strings/numbers.h>

#include "base/text.h"
#include "history/curve_tables.h"
#include "history/named_metrics.h"
#include "job/checkpoint_parts.h"
#include "job/complete.h"
#include "job/state.h"

namespace lockstep::history {
namespace {

// `PRAGMA user_version` is the format's version. A later one must migrate from each earlier one.
constexpr int64_t kFormatVersion = 7;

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

constexpr auto kAddedInFormat3 = std::to_array<std::string_view>({
    "ALTER TABLE jobs ADD COLUMN finished_at INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX jobs_by_end ON jobs (finished_at) WHERE finished_at > 0",
    "CREATE TABLE uses (job INTEGER NOT NULL, sha256 BLOB NOT NULL, PRIMARY KEY (job, sha256)) "
    "WITHOUT ROWID",
    "CREATE INDEX uses_by_artifact ON uses (sha256)",
    "CREATE TABLE marks (target BLOB PRIMARY KEY, mark BLOB NOT NULL) WITHOUT ROWID",
});

constexpr auto kAddedInFormat4 = std::to_array<std::string_view>({
    "CREATE TABLE uploads (sha256 BLOB NOT NULL, account BLOB NOT NULL, PRIMARY KEY (sha256, "
    "account))"
    " WITHOUT ROWID",
});

// A trial's `record` is its job, for as long as that waits for its turn.
constexpr auto kAddedInFormat6 = std::to_array<std::string_view>({
    "CREATE TABLE sweeps (id INTEGER PRIMARY KEY AUTOINCREMENT, finished_at INTEGER NOT NULL,"
    " sweep BLOB NOT NULL)",
    "CREATE TABLE trials (sweep INTEGER NOT NULL, number INTEGER NOT NULL, trial BLOB NOT NULL,"
    " record BLOB, PRIMARY KEY (sweep, number))",
    "CREATE TABLE sweep_uses (sha256 BLOB NOT NULL, sweep INTEGER NOT NULL,"
    " PRIMARY KEY (sha256, sweep)) WITHOUT ROWID",
    "CREATE TABLE webhook_calls (job INTEGER PRIMARY KEY)",
});

absl::Status SaveRecord(const Database& database, int64_t id, const v1::JobRecord& record) {
  RETURN_IF_ERROR(database.Run("DELETE FROM uses WHERE job = ?", {id}));
  for (const std::string& sha256 : ArtifactsOf(record)) {
    RETURN_IF_ERROR(database.Run("INSERT INTO uses VALUES (?, ?)", {id, sha256}));
  }
  return database.Run(
      "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)",
      {id, int64_t{record.job().state()}, record.request_id(), record.SerializeAsString(),
       static_cast<int64_t>(std::ceil(record.job().finished_at()))});
}

absl::Status RunAll(const Database& database, std::span<const std::string_view> statements) {
  for (const std::string_view statement : statements) RETURN_IF_ERROR(database.Run(statement));
  return absl::OkStatus();
}

absl::Status SaveDetails(const Database& database, int64_t id, const v1::JobDetails& details) {
  std::array<v1::JobDetails, 3> parts;
  if (details.has_profile()) *parts[0].mutable_profile() = details.profile();
  if (details.has_confusion()) *parts[1].mutable_confusion() = details.confusion();
  if (details.has_predictions()) *parts[2].mutable_predictions() = details.predictions();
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
absl::Status MigrateFromFormat1(const Database& database, int64_t id, v1::JobRecord& record) {
  ASSIGN_OR_RETURN(const auto events,
                   database.Select<v1::JobEvent>(
                       "SELECT event FROM events WHERE job = ? ORDER BY sequence", {id}));
  RETURN_IF_ERROR(AddEvaluations(database, id, events));
  record.DiscardUnknownFields();
  record.clear_servers();
  record.clear_retries();
  v1::Job& job = *record.mutable_job();
  if (job.state() == v1::JOB_STATE_RUNNING) job.set_state(v1::JOB_STATE_QUEUED);
  return At("job " + job.id(), job::Complete(*job.mutable_spec()));
}

// Format 2 lacked only what can be worked out from its records. Up to format 3, the data's
// fingerprint was of a sample, which no worker reports now: the job's checkpoint checks its data.
absl::Status Migrate(const Database& database) {
  // Another process may have done it meanwhile.
  ASSIGN_OR_RETURN(const int64_t version, database.Integer("PRAGMA user_version"));
  if (version == kFormatVersion) return absl::OkStatus();
  RETURN_IF_ERROR(version < 1 ? RunAll(database, kSchema) : absl::OkStatus());
  RETURN_IF_ERROR(version < 2 ? RunAll(database, kAddedInFormat2) : absl::OkStatus());
  RETURN_IF_ERROR(version < 3 ? RunAll(database, kAddedInFormat3) : absl::OkStatus());
  RETURN_IF_ERROR(version < 4 ? RunAll(database, kAddedInFormat4) : absl::OkStatus());
  RETURN_IF_ERROR(version < 6 ? RunAll(database, kAddedInFormat6) : absl::OkStatus());
  RETURN_IF_ERROR(database.Run(absl::StrCat("PRAGMA user_version = ", kFormatVersion)));
  // Format 7 added only checkpoints in parts, which an earlier release would take for unused.
  if (version >= 5) return absl::OkStatus();
  RETURN_IF_ERROR(NameStoredMetrics(database));
  for (int64_t id = 0;;) {
    ASSIGN_OR_RETURN(id, database.Integer("SELECT min(id) FROM jobs WHERE id > ?", {id}));
    if (id == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(auto found,
                     database.Select<v1::JobRecord>("SELECT record FROM jobs WHERE id = ?", {id}));
    RETURN_IF_ERROR(version == 1 ? MigrateFromFormat1(database, id, found[0]) : absl::OkStatus());
    if (version < 4) found[0].clear_traits();
    RETURN_IF_ERROR(SaveRecord(database, id, found[0]));
  }
}

}  // namespace

std::set<std::string> ArtifactsOf(const v1::JobRecord& record) {
  std::set<std::string> all = {record.start_weights_sha256(), record.resume_sha256(),
                               record.data_sha256(), record.job().weights_sha256(),
                               record.job().trace_sha256()};
  const auto add = [&](const v1::Checkpoint& checkpoint) {
    for (const std::string& file : job::FilesOf(checkpoint)) all.insert(file);
  };
  std::ranges::for_each(record.job().checkpoints(), add);
  std::ranges::for_each(record.pending_checkpoints(), add, &v1::PendingCheckpoint::checkpoint);
  all.insert(record.held_outcome().weights_sha256());
  all.erase("");
  return all;
}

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
    RETURN_IF_ERROR(database.Transaction([&] { return Migrate(database); }));
  }
  return JobStore(std::move(database));
}

absl::Status JobStore::Write(int64_t id, const v1::JobRecord& record, const News& news) {
  RETURN_IF_ERROR(AddEvaluations(database_, id, news.events));
  RETURN_IF_ERROR(AddCurve(database_, id, news.curve));
  if (news.kept_steps) {
    RETURN_IF_ERROR(CutCurves(database_, id, *news.kept_steps));
  }
  RETURN_IF_ERROR(SaveDetails(database_, id, news.details));
  for (const v1::JobEvent& event : news.events) {
    RETURN_IF_ERROR(database_.Run("INSERT INTO events VALUES (?, ?, ?)",
                                  {id, event.sequence(), event.SerializeAsString()}));
  }
  if (news.owes_webhook_call) {
    RETURN_IF_ERROR(database_.Run(*news.owes_webhook_call
                                      ? "INSERT OR IGNORE INTO webhook_calls VALUES (?)"
                                      : "DELETE FROM webhook_calls WHERE job = ?",
                                  {id}));
  }
  return SaveRecord(database_, id, record);
}

absl::Status JobStore::Save(int64_t id, const v1::JobRecord& record, const News& news) {
  return database_.Transaction([&] { return Write(id, record, news); });
}

absl::Status JobStore::Update(const std::string& id,
                              const std::function<absl::Status(v1::Job&)>& change,
                              const News& news) {
  return database_.Transaction([&]() -> absl::Status {
    ASSIGN_OR_RETURN(v1::JobRecord record, Find(id));
    RETURN_IF_ERROR(change(*record.mutable_job()));
    return Write(NumberOf(id), record, news);
  });
}

absl::StatusOr<std::vector<v1::JobRecord>> JobStore::OwingWebhookCalls() const {
  return database_.Select<v1::JobRecord>(
      "SELECT record FROM webhook_calls JOIN jobs ON id = job ORDER BY id", {});
}

absl::Status JobStore::Delete(int64_t id) {
  return database_.Transaction([&]() -> absl::Status {
    for (const char* table :
         {"events", "curves", "evaluations", "details", "uses", "webhook_calls"}) {
      RETURN_IF_ERROR(database_.Run(absl::StrCat("DELETE FROM ", table, " WHERE job = ?"), {id}));
    }
    return database_.Run("DELETE FROM jobs WHERE id = ?", {id});
  });
}

absl::StatusOr<std::vector<v1::JobRecord>> JobStore::EndedBefore(double time) const {
  return database_.Select<v1::JobRecord>(
      "SELECT record FROM jobs WHERE finished_at > 0 AND finished_at < ? ORDER BY finished_at "
      "LIMIT 8",
      {static_cast<int64_t>(time)});
}

absl::StatusOr<bool> JobStore::Uses(const std::string& sha256) const {
  ASSIGN_OR_RETURN(const int64_t user,
                   database_.Integer("SELECT job FROM uses WHERE sha256 = ?1 UNION ALL "
                                     "SELECT sweep FROM sweep_uses WHERE sha256 = ?1 LIMIT 1",
                                     {sha256}));
  return user != 0;
}

absl::StatusOr<std::vector<v1::JobRecord>> JobStore::JobsUsing(const std::string& sha256,
                                                               int64_t after) const {
  return database_.Select<v1::JobRecord>(
      "SELECT record FROM uses JOIN jobs ON id = job WHERE sha256 = ? AND job > ? ORDER BY job "
      "LIMIT 100",
      {sha256, after});
}

absl::Status JobStore::AddUploader(const std::string& sha256, const std::string& account) {
  return database_.Run("INSERT OR IGNORE INTO uploads VALUES (?, ?)", {sha256, account});
}

absl::StatusOr<bool> JobStore::HasUploaded(const std::string& sha256,
                                           const std::string& account) const {
  ASSIGN_OR_RETURN(
      const int64_t rows,
      database_.Integer("SELECT count(*) FROM uploads WHERE sha256 = ? AND account = ?",
                        {sha256, account}));
  return rows > 0;
}

absl::Status JobStore::ForgetUploaders(const std::string& sha256) {
  return database_.Run("DELETE FROM uploads WHERE sha256 = ?", {sha256});
}

absl::StatusOr<std::vector<std::string>> JobStore::Artifacts() const {
  std::vector<std::string> all;
  RETURN_IF_ERROR(database_.Run("SELECT sha256 FROM uses UNION SELECT sha256 FROM sweep_uses", {},
                                [&](const Database::Row& row) {
                                  all.emplace_back(row.Bytes(0));
                                  return absl::OkStatus();
                                }));
  return all;
}

absl::Status JobStore::SaveMark(const v1::NodeMark& mark) {
  if (!mark.drained() && mark.labels().empty())
    return database_.Run("DELETE FROM marks WHERE target = ?", {mark.target()});
  return database_.Run("INSERT OR REPLACE INTO marks VALUES (?, ?)",
                       {mark.target(), mark.SerializeAsString()});
}

absl::StatusOr<std::vector<v1::NodeMark>> JobStore::Marks() const {
  return database_.Select<v1::NodeMark>("SELECT mark FROM marks", {});
}

absl::Status JobStore::CopyTo(const Path& file) const {
  return database_.Run("VACUUM INTO CAST(? AS TEXT)", {file.native()});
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
  ASSIGN_OR_RETURN(
      auto events,
      database_.Select<v1::JobEvent>(
          "SELECT event FROM events WHERE job = ? AND sequence > ? ORDER BY sequence LIMIT ?",
          {id, after, int64_t{job::kEventsInUpdate}}));
  size_t count = 0;
  for (size_t bytes = 0; count < events.size() && bytes < job::kEventBytesInUpdate; ++count)
    bytes += events[count].ByteSizeLong();
  events.resize(count);
  return events;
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
