#include "history/sweep_store.h"

#include <cmath>
#include <limits>
#include <utility>

#include "base/text.h"

namespace lockstep::history {
namespace {

constexpr size_t kPageBytes = 2 << 20;

// Fills a page with the first column of each row, for as long as there is room.
template <class Message>
absl::Status ReadPage(const Database& database, std::string_view sql,
                      std::initializer_list<Database::Parameter> parameters,
                      google::protobuf::RepeatedPtrField<Message>& page) {
  size_t bytes = 0;
  return database.Run(sql, parameters, [&](const Database::Row& row) {
    bytes += row.Bytes(0).size();
    if (bytes > kPageBytes && !page.empty()) return absl::OkStatus();
    return page.Add()->ParseFromString(row.Bytes(0)) ? absl::OkStatus() : database.Damaged();
  });
}

}  // namespace

absl::StatusOr<int64_t> SweepStore::NextId() const {
  ASSIGN_OR_RETURN(const int64_t last,
                   database_.Integer("SELECT seq FROM sqlite_sequence WHERE name = 'sweeps'"));
  return last + 1;
}

absl::Status SweepStore::Save(const v1::Sweep& sweep,
                              std::span<const v1::SweepTrial> trials) const {
  const int64_t id = NumberOf(sweep.id());
  return database_.Transaction([&]() -> absl::Status {
    for (const v1::SweepTrial& trial : trials) {
      RETURN_IF_ERROR(database_.Run("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, NULL)",
                                    {id, int64_t{trial.number()}, trial.SerializeAsString()}));
    }
    if (sweep.finished_at() > 0) {
      RETURN_IF_ERROR(database_.Run("DELETE FROM sweep_uses WHERE sweep = ?", {id}));
    }
    return database_.Run(
        "INSERT OR REPLACE INTO sweeps VALUES (?, ?, ?)",
        {id, static_cast<int64_t>(std::ceil(sweep.finished_at())), sweep.SerializeAsString()});
  });
}

absl::Status SweepStore::Hold(const std::string& id, const v1::SweepTrial& trial,
                              const v1::JobRecord& record) const {
  return database_.Transaction([&]() -> absl::Status {
    for (const std::string& sha256 : ArtifactsOf(record)) {
      RETURN_IF_ERROR(
          database_.Run("INSERT OR IGNORE INTO sweep_uses VALUES (?, ?)", {sha256, NumberOf(id)}));
    }
    return database_.Run("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?)",
                         {NumberOf(id), int64_t{trial.number()}, trial.SerializeAsString(),
                          record.SerializeAsString()});
  });
}

absl::StatusOr<v1::JobRecord> SweepStore::Held(const std::string& id, int trial) const {
  ASSIGN_OR_RETURN(
      auto found,
      database_.Select<v1::JobRecord>(
          "SELECT record FROM trials WHERE sweep = ? AND number = ? AND record IS NOT NULL",
          {NumberOf(id), int64_t{trial}}));
  if (found.empty()) return database_.Damaged();
  return std::move(found[0]);
}

absl::StatusOr<v1::Sweep> SweepStore::Find(const std::string& id) const {
  ASSIGN_OR_RETURN(auto found, database_.Select<v1::Sweep>("SELECT sweep FROM sweeps WHERE id = ?",
                                                           {NumberOf(id)}));
  if (found.empty()) return absl::NotFoundError("there is no sweep " + Quoted(id));
  return std::move(found[0]);
}

absl::StatusOr<v1::GetSweepResponse> SweepStore::Get(const v1::GetSweepRequest& request) const {
  v1::GetSweepResponse response;
  // First, so that a sweep that has ended never comes with trials that have not.
  ASSIGN_OR_RETURN(*response.mutable_sweep(), Find(request.id()));
  RETURN_IF_ERROR(ReadPage(
      database_,
      "SELECT trial FROM trials WHERE sweep = ? AND number > ? ORDER BY number LIMIT 1000",
      {NumberOf(request.id()), int64_t{request.after_trial()}}, *response.mutable_trials()));
  return response;
}

absl::StatusOr<v1::ListSweepsResponse> SweepStore::List(
    const v1::ListSweepsRequest& request) const {
  const int64_t before = request.before_id().empty() ? std::numeric_limits<int64_t>::max()
                                                     : NumberOf(request.before_id());
  v1::ListSweepsResponse response;
  RETURN_IF_ERROR(ReadPage(database_,
                           "SELECT sweep FROM sweeps WHERE id < ? ORDER BY id DESC LIMIT 100",
                           {before}, *response.mutable_sweeps()));
  return response;
}

absl::StatusOr<std::vector<v1::SweepTrial>> SweepStore::Trials(const std::string& id) const {
  return database_.Select<v1::SweepTrial>(
      "SELECT trial FROM trials WHERE sweep = ? ORDER BY number", {NumberOf(id)});
}

absl::StatusOr<std::vector<v1::Sweep>> SweepStore::Unfinished() const {
  return database_.Select<v1::Sweep>("SELECT sweep FROM sweeps WHERE finished_at = 0 ORDER BY id",
                                     {});
}

absl::Status SweepStore::DeleteEndedBefore(double time) const {
  ASSIGN_OR_RETURN(const auto old,
                   database_.Select<v1::Sweep>(
                       "SELECT sweep FROM sweeps WHERE finished_at > 0 AND finished_at < ?",
                       {static_cast<int64_t>(time)}));
  for (const v1::Sweep& sweep : old) {
    const int64_t id = NumberOf(sweep.id());
    RETURN_IF_ERROR(database_.Transaction([&]() -> absl::Status {
      RETURN_IF_ERROR(database_.Run("DELETE FROM trials WHERE sweep = ?", {id}));
      return database_.Run("DELETE FROM sweeps WHERE id = ?", {id});
    }));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::history
