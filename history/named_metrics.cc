#include "history/named_metrics.h"

#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include <google/protobuf/unknown_field_set.h>

#include "lockstep/v1/cluster.pb.h"

namespace lockstep::history {
namespace {

using google::protobuf::Message;
using google::protobuf::UnknownField;

// Removes a field that the message's type no longer has, and returns its bytes.
std::optional<std::string> TakeField(Message& message, int number) {
  auto& unknown = *message.GetReflection()->MutableUnknownFields(&message);
  std::optional<std::string> bytes;
  for (int i = 0; i < unknown.field_count(); ++i) {
    const UnknownField& field = unknown.field(i);
    if (field.number() != number) continue;
    if (field.type() == UnknownField::TYPE_LENGTH_DELIMITED) bytes = field.length_delimited();
    if (field.type() != UnknownField::TYPE_FIXED64) continue;
    const auto word = std::bit_cast<std::array<char, 8>>(field.fixed64());
    bytes.emplace(word.begin(), word.end());
  }
  unknown.DeleteByNumber(number);
  return bytes;
}

std::optional<double> TakeDouble(Message& message, int number) {
  const std::optional<std::string> bytes = TakeField(message, number);
  if (!bytes || bytes->size() != sizeof(double)) return std::nullopt;
  double value = 0;
  std::memcpy(&value, bytes->data(), sizeof value);
  return value;
}

void NameMetrics(v1::Evaluation& evaluation) {
  (*evaluation.mutable_metrics())["top1"] = TakeDouble(evaluation, 3).value_or(0);
  (*evaluation.mutable_metrics())["top5"] = TakeDouble(evaluation, 4).value_or(0);
}

void NameMetrics(v1::Progress& progress) {
  (*progress.mutable_train_metrics())["top1"] = TakeDouble(progress, 12).value_or(0);
  (*progress.mutable_train_metrics())["top5"] = TakeDouble(progress, 13).value_or(0);
  if (progress.has_eval()) NameMetrics(*progress.mutable_eval());
}

void NameMetrics(v1::Curve& curve) {
  const std::string packed = TakeField(curve, 4).value_or("");
  std::vector<float> values(packed.size() / sizeof(float));
  if (values.empty()) return;
  std::memcpy(values.data(), packed.data(), values.size() * sizeof(float));
  (*curve.mutable_metrics())["top1"].mutable_values()->Assign(values.begin(), values.end());
}

void NameMetrics(v1::EvaluationPoint& point) { NameMetrics(*point.mutable_eval()); }

void NameMetrics(v1::JobEvent& event) {
  if (event.has_logged()) NameMetrics(*event.mutable_logged());
  if (event.has_evaluated()) NameMetrics(*event.mutable_evaluated());
}

void NameMetrics(v1::JobRecord& record) {
  v1::Job& job = *record.mutable_job();
  if (job.has_progress()) NameMetrics(*job.mutable_progress());
  for (v1::Checkpoint& checkpoint : *job.mutable_checkpoints()) {
    if (const std::optional<double> top1 = TakeDouble(checkpoint, 3)) {
      checkpoint.set_best_by("top1");
      checkpoint.set_score(*top1);
    }
  }
}

// A row is known by its `owner` and its `place`. They are read a page at a time.
template <class Stored>
absl::Status Rewrite(const Database& database, std::string_view table, std::string_view column,
                     std::string_view owner, std::string_view place) {
  struct Entry {
    int64_t owner;
    int64_t place;
    Stored message;
  };
  const std::string key = absl::StrCat(owner, ", ", place);
  for (Entry last = {-1, -1};;) {
    std::vector<Entry> page;
    RETURN_IF_ERROR(
        database.Run(absl::StrCat("SELECT ", key, ", ", column, " FROM ", table, " WHERE (", key,
                                  ") > (?, ?) ORDER BY ", key, " LIMIT 1000"),
                     {last.owner, last.place}, [&](const Database::Row& row) {
                       Entry& entry = page.emplace_back(row.Integer(0), row.Integer(1));
                       return entry.message.ParseFromString(row.Bytes(2)) ? absl::OkStatus()
                                                                          : database.Damaged();
                     }));
    if (page.empty()) return absl::OkStatus();
    for (Entry& entry : page) {
      NameMetrics(entry.message);
      RETURN_IF_ERROR(database.Run(
          absl::StrCat("UPDATE ", table, " SET ", column, " = ? WHERE (", key, ") = (?, ?)"),
          {entry.message.SerializeAsString(), entry.owner, entry.place}));
    }
    last = page.back();
  }
}

}  // namespace

absl::Status NameStoredMetrics(const Database& database) {
  RETURN_IF_ERROR(Rewrite<v1::JobRecord>(database, "jobs", "record", "id", "state"));
  RETURN_IF_ERROR(Rewrite<v1::JobEvent>(database, "events", "event", "job", "sequence"));
  RETURN_IF_ERROR(Rewrite<v1::Curve>(database, "curves", "curve", "job", "block"));
  RETURN_IF_ERROR(Rewrite<v1::Curve>(database, "curves", "summary", "job", "block"));
  return Rewrite<v1::EvaluationPoint>(database, "evaluations", "point", "job", "step");
}

}  // namespace lockstep::history
