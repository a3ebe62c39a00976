#include "history/runs.h"

#include <limits>
#include <map>

#include <absl/strings/str_format.h>

#include "base/text.h"
#include "history/curve.h"

namespace lockstep::history {
namespace {

class CsvRows {
 public:
  explicit CsvRows(const v1::Job& job)
      : start_(absl::StrCat(job.id(), ",", CsvCell(job.spec().project()), ",",
                            CsvCell(job.spec().name()))) {}

  void Note(const v1::EvaluationPoint& point) { evaluations_[point.steps()] = point; }

  std::string Of(const v1::Curve& curve) {
    std::string rows;
    for (int i = 0; i < curve.steps_size(); ++i) {
      rows += EvaluationsBelow(curve.steps(i));
      // Nine digits give back the very float.
      absl::StrAppendFormat(&rows, "%s,%d,%.3f,%.9g,%.9g,%.9g,%s\n", start_, curve.steps(i),
                            curve.times(i), curve.loss(i), curve.top1(i), curve.learning_rate(i),
                            TakeEvaluation(curve.steps(i)));
    }
    return rows;
  }

  // Those whose steps are not in the curve.
  std::string EvaluationsBelow(int64_t step) {
    std::string rows;
    while (!evaluations_.empty() && evaluations_.begin()->first < step) {
      const v1::EvaluationPoint point = evaluations_.begin()->second;
      absl::StrAppendFormat(&rows, "%s,%d,%.3f,,,,%s\n", start_, point.steps(), point.time(),
                            TakeEvaluation(point.steps()));
    }
    return rows;
  }

 private:
  std::string TakeEvaluation(int64_t step) {
    const auto entry = evaluations_.extract(step);
    if (entry.empty()) return ",,";
    const v1::Evaluation& eval = entry.mapped().eval();
    return absl::StrFormat("%.9g,%.9g,%.9g", eval.loss(), eval.top1(), eval.top5());
  }

  const std::string start_;
  std::map<int64_t, v1::EvaluationPoint> evaluations_;
};

}  // namespace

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

absl::Status WriteCurvesCsv(Runs& runs, const std::vector<std::string>& ids,
                            const Runs::Sink& sink) {
  std::vector<v1::Job> jobs;
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(jobs.emplace_back(), runs.Get(id));
  }
  RETURN_IF_ERROR(
      sink("job,project,name,step,time,loss,top1,learning_rate,eval_loss,eval_top1,eval_top5\n"));
  for (const v1::Job& job : jobs) {
    CsvRows rows(job);
    RETURN_IF_ERROR(CurveReader(job.id()).ReadNew(runs, [&](const v1::GetCurvesResponse& page) {
      for (const v1::EvaluationPoint& point : page.evaluations()) rows.Note(point);
      return sink(rows.Of(page.curve()));
    }));
    RETURN_IF_ERROR(sink(rows.EvaluationsBelow(std::numeric_limits<int64_t>::max())));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::history
