#include "history/curve_tables.h"

#include <algorithm>
#include <limits>

#include "base/math.h"
#include "history/curve.h"

namespace lockstep::history {
namespace {

constexpr int64_t kBlockSteps = 1024;
constexpr int64_t kBlocksInPage = 48;
constexpr int64_t kLastStep = std::numeric_limits<uint32_t>::max();

int64_t BlockOf(int64_t step) { return (step - 1) / kBlockSteps; }

absl::StatusOr<v1::Curve> ReadPage(const Database& database, int64_t job, int64_t after,
                                   int64_t last) {
  ASSIGN_OR_RETURN(
      const auto blocks,
      database.Select<v1::Curve>(
          "SELECT curve FROM curves WHERE job = ? AND block >= ? ORDER BY block LIMIT ?",
          {job, BlockOf(after + 1), kBlocksInPage}));
  v1::Curve page;
  for (const v1::Curve& block : blocks) Append(block, after, last, page);
  return page;
}

absl::StatusOr<v1::Curve> ReadThinned(const Database& database, int64_t job, int64_t after,
                                      int64_t last, int64_t points) {
  ASSIGN_OR_RETURN(
      const auto ends,
      database.Select<v1::Curve>(
          "SELECT summary FROM curves WHERE job = ? ORDER BY block DESC LIMIT 1", {job}));
  ASSIGN_OR_RETURN(const int64_t first_block,
                   database.Integer("SELECT min(block) FROM curves WHERE job = ?", {job}));
  if (ends.empty() || ends[0].steps().empty()) return v1::Curve();
  after = std::max(after, first_block * kBlockSteps);
  last = std::min(last, ends[0].steps(0));
  // A power of two, so that a growing curve's points seldom move, and a block is never split.
  int64_t width = 1;
  while ((last - 1) / width - after / width >= points) width *= 2;
  const bool coarse = width >= kBlockSteps;
  Downsampler downsampler(width);
  v1::Curve block;
  v1::Curve within;
  RETURN_IF_ERROR(database.Run(
      absl::StrCat("SELECT ", coarse ? "summary" : "curve",
                   " FROM curves WHERE job = ? AND block BETWEEN ? AND ? ORDER BY block"),
      {job, BlockOf(after + 1), BlockOf(last)}, [&](const Database::Row& row) {
        if (!block.ParseFromString(row.Bytes(0))) return database.Damaged();
        within.Clear();
        if (!coarse) Append(block, after, last, within);
        downsampler.Add(coarse ? block : within);
        return absl::OkStatus();
      }));
  return downsampler.curve();
}

absl::StatusOr<std::vector<v1::EvaluationPoint>> ReadEvaluations(const Database& database,
                                                                 int64_t job, int64_t after,
                                                                 int64_t last, int64_t points) {
  constexpr std::string_view kRange = " FROM evaluations WHERE job = ? AND step > ? AND step <= ?";
  if (points == 0) {
    return database.Select<v1::EvaluationPoint>(
        absl::StrCat("SELECT point", kRange, " ORDER BY step LIMIT ?"),
        {job, after, last, kEvaluationsInPage});
  }
  ASSIGN_OR_RETURN(const int64_t count,
                   database.Integer(absl::StrCat("SELECT count(*)", kRange), {job, after, last}));
  // Counted from the last, which so is always there.
  return database.Select<v1::EvaluationPoint>(
      absl::StrCat(
          "SELECT point FROM (SELECT point, step, row_number() OVER (ORDER BY step DESC) AS place",
          kRange, ") WHERE (place - 1) % ? = 0 ORDER BY step"),
      {job, after, last, std::max<int64_t>(1, CeilDiv(count, points))});
}

}  // namespace

absl::Status AddCurve(const Database& database, int64_t job, const v1::Curve& curve) {
  for (auto next = curve.steps().begin(); next != curve.steps().end();) {
    const int64_t index = BlockOf(*next);
    const int64_t last = (index + 1) * kBlockSteps;
    ASSIGN_OR_RETURN(auto stored,
                     database.Select<v1::Curve>(
                         "SELECT curve FROM curves WHERE job = ? AND block = ?", {job, index}));
    stored.resize(1);
    Append(curve, last - kBlockSteps, last, stored[0]);
    Downsampler summary(kBlockSteps);
    summary.Add(stored[0]);
    RETURN_IF_ERROR(database.Run(
        "INSERT OR REPLACE INTO curves VALUES (?, ?, ?, ?)",
        {job, index, summary.curve().SerializeAsString(), stored[0].SerializeAsString()}));
    next = std::upper_bound(next, curve.steps().end(), last);
  }
  return absl::OkStatus();
}

absl::Status CutCurves(const Database& database, int64_t job, int64_t step) {
  const int64_t block = BlockOf(step + 1);
  ASSIGN_OR_RETURN(const v1::Curve kept, ReadPage(database, job, block * kBlockSteps, step));
  RETURN_IF_ERROR(database.Run("DELETE FROM curves WHERE job = ? AND block >= ?", {job, block}));
  RETURN_IF_ERROR(database.Run("DELETE FROM evaluations WHERE job = ? AND step > ?", {job, step}));
  return AddCurve(database, job, kept);
}

absl::Status AddEvaluations(const Database& database, int64_t job,
                            std::span<const v1::JobEvent> events) {
  for (const v1::JobEvent& event : events) {
    if (!event.has_evaluated()) continue;
    v1::EvaluationPoint point;
    point.set_steps(event.evaluated().steps());
    point.set_epoch(event.evaluated().epoch());
    point.set_time(event.time());
    *point.mutable_eval() = event.evaluated().eval();
    RETURN_IF_ERROR(database.Run("INSERT OR REPLACE INTO evaluations VALUES (?, ?, ?)",
                                 {job, point.steps(), point.SerializeAsString()}));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::GetCurvesResponse> ReadCurves(const Database& database, int64_t job,
                                                 const v1::GetCurvesRequest& request) {
  const int64_t points = request.thin_to();
  if (points < 0 || points > 10'000) return BadInput("thin_to: must be from 0 to 10,000");
  const int64_t after = std::clamp<int64_t>(request.after_step(), 0, kLastStep);
  const int64_t last =
      request.last_step() > 0 ? std::min(request.last_step(), kLastStep) : kLastStep;
  v1::GetCurvesResponse response;
  ASSIGN_OR_RETURN(*response.mutable_curve(),
                   points == 0 ? ReadPage(database, job, after, last)
                               : ReadThinned(database, job, after, last, points));
  ASSIGN_OR_RETURN(const auto evaluations,
                   ReadEvaluations(database, job, request.evaluated_after_step(), last, points));
  response.mutable_evaluations()->Assign(evaluations.begin(), evaluations.end());
  return response;
}

}  // namespace lockstep::history
