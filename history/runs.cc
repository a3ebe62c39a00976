#include "history/runs.h"

#include <limits>
#include <map>
#include <optional>
#include <set>

#include <absl/strings/str_format.h>

#include "base/text.h"
#include "history/curve.h"
#include "job/metrics.h"

namespace lockstep::history {
namespace {

class CsvRows {
 public:
  CsvRows(const v1::Job& job, const std::set<std::string>& others)
      : others_(others),
        start_(absl::StrCat(job.id(), ",", CsvCell(job.spec().project()), ",",
                            CsvCell(job.spec().name()))) {}

  void Note(const v1::EvaluationPoint& point) { evaluations_[point.steps()] = point; }

  std::string Of(const v1::Curve& curve) {
    std::string rows;
    for (int i = 0; i < curve.steps_size(); ++i) {
      rows += EvaluationsBelow(curve.steps(i));
      rows += RowOf(curve.steps(i), curve.times(i), &curve, i);
    }
    return rows;
  }

  // Those whose steps are not in the curve.
  std::string EvaluationsBelow(int64_t step) {
    std::string rows;
    while (!evaluations_.empty() && evaluations_.begin()->first < step) {
      const v1::EvaluationPoint& point = evaluations_.begin()->second;
      rows += RowOf(point.steps(), point.time(), nullptr, 0);
    }
    return rows;
  }

 private:
  // Nine digits give back the very float.
  static std::string Cell(std::optional<double> value) {
    return value ? absl::StrFormat(",%.9g", *value) : ",";
  }

  std::string RowOf(int64_t step, double time, const v1::Curve* curve, int index) {
    const auto entry = evaluations_.extract(step);
    const auto trained = [&](const std::string& name) {
      const bool known = curve != nullptr && curve->metrics().contains(name) &&
                         index < curve->metrics().at(name).values_size();
      return known ? Cell(curve->metrics().at(name).values(index)) : ",";
    };
    const auto evaluated = [&](const std::string& name) {
      return entry.empty() ? "," : Cell(job::Objective{name}.ValueIn(entry.mapped().eval()));
    };
    std::string row = absl::StrCat(absl::StrFormat("%s,%d,%.3f", start_, step, time),
                                   curve ? Cell(curve->loss(index)) : ",", trained("top1"),
                                   curve ? Cell(curve->learning_rate(index)) : ",",
                                   evaluated("loss"), evaluated("top1"), evaluated("top5"));
    for (const std::string& name : others_) absl::StrAppend(&row, trained(name), evaluated(name));
    return row + "\n";
  }

  const std::set<std::string>& others_;
  const std::string start_;
  std::map<int64_t, v1::EvaluationPoint> evaluations_;
};

}  // namespace

absl::StatusOr<v1::GetSweepResponse> ReadSweep(Runs& runs, const std::string& id, int after_trial) {
  v1::GetSweepRequest request;
  request.set_id(id);
  request.set_after_trial(after_trial);
  ASSIGN_OR_RETURN(v1::GetSweepResponse all, runs.GetSweep(request));
  while (!all.trials().empty() && all.trials().rbegin()->number() < all.sweep().trials()) {
    request.set_after_trial(all.trials().rbegin()->number());
    ASSIGN_OR_RETURN(const v1::GetSweepResponse page, runs.GetSweep(request));
    if (page.trials().empty()) break;
    all.mutable_trials()->MergeFrom(page.trials());
  }
  return all;
}

absl::StatusOr<std::vector<v1::Sweep>> ReadSweeps(Runs& runs, int limit) {
  std::vector<v1::Sweep> all;
  for (v1::ListSweepsRequest request; std::ssize(all) < limit;
       request.set_before_id(all.back().id())) {
    ASSIGN_OR_RETURN(const v1::ListSweepsResponse page, runs.ListSweeps(request));
    if (page.sweeps().empty()) return all;
    all.insert(all.end(), page.sweeps().begin(), page.sweeps().end());
  }
  all.resize(limit);
  return all;
}

absl::Status CurveReader::ReadNew(
    Runs& runs, const std::function<absl::Status(const v1::GetCurvesResponse&)>& take) {
  while (true) {
    ASSIGN_OR_RETURN(v1::GetCurvesResponse page, runs.Curves(position_));
    // Steps wait while there are more evaluations, so that none comes after its step.
    if (page.evaluations_size() == kEvaluationsInPage) page.clear_curve();
    const auto& steps = page.curve().steps();
    if (steps.empty() && page.evaluations().empty()) return absl::OkStatus();
    RETURN_IF_ERROR(take(page));
    if (!steps.empty()) position_.set_after_step(*steps.rbegin());
    if (!page.evaluations().empty())
      position_.set_evaluated_after_step(page.evaluations().rbegin()->steps());
  }
}

void CurveReader::GoBackTo(int64_t step) {
  position_.set_after_step(std::min(position_.after_step(), step));
  position_.set_evaluated_after_step(std::min(position_.evaluated_after_step(), step));
}

absl::Status WriteCurvesCsv(Runs& runs, const std::vector<std::string>& ids, const ByteSink& sink) {
  std::vector<v1::Job> jobs;
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(jobs.emplace_back(), runs.Get(id));
  }
  // The first columns are the same for all jobs, so that scripts can count on their places.
  std::set<std::string> others;
  for (const v1::Job& job : jobs) {
    for (const auto& [name, value] : job.progress().train_metrics()) others.insert(name);
    for (const auto& [name, value] : job.progress().eval().metrics()) others.insert(name);
  }
  others.erase("top1");
  others.erase("top5");
  std::string heading =
      "job,project,name,step,time,loss,top1,learning_rate,eval_loss,eval_top1,eval_top5";
  for (const std::string& name : others)
    absl::StrAppend(&heading, ",", CsvCell(name), ",", CsvCell("eval_" + name));
  RETURN_IF_ERROR(sink(heading + "\n"));
  for (const v1::Job& job : jobs) {
    CsvRows rows(job, others);
    RETURN_IF_ERROR(CurveReader(job.id()).ReadNew(runs, [&](const v1::GetCurvesResponse& page) {
      for (const v1::EvaluationPoint& point : page.evaluations()) rows.Note(point);
      return sink(rows.Of(page.curve()));
    }));
    RETURN_IF_ERROR(sink(rows.EvaluationsBelow(std::numeric_limits<int64_t>::max())));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::history
