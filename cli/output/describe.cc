#include "cli/output/describe.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include "base/text.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "history/annotations.h"
#include "history/query.h"
#include "history/sweep_driver.h"
#include "job/events.h"
#include "job/metrics.h"
#include "job/retention.h"
#include "job/state.h"
#include "telemetry/diagnosis.h"

namespace lockstep::cli {
namespace {

using job::Percent;
using Rows = std::vector<std::vector<std::string>>;

std::vector<std::string> EvaluationRow(const v1::Progress& progress) {
  const v1::Evaluation& eval = progress.eval();
  std::string text;
  for (const auto& [name, value] : job::ShownMetrics(eval.metrics(), progress.classes()))
    absl::StrAppend(&text, job::TitleOf(name), " ", job::FormatMetric(name, value), ", ");
  absl::StrAppendFormat(&text, "loss %.4f, on %s", eval.loss(), Count(eval.samples(), "sample"));
  return {"Validation", text};
}

// Beside the loss: the one that chooses the best checkpoint, or else the first.
std::string MainMetric(const v1::Job& job) {
  const v1::Evaluation& eval = job.progress().eval();
  std::string best_by = job::BestBy(job.spec(), eval).metric;
  if (best_by != "loss") return best_by;
  if (eval.metrics().empty()) return job.progress().has_eval() ? "loss" : "top1";
  return eval.metrics().contains("top1") ? "top1" : job::Sorted(eval.metrics()).begin()->first;
}

std::string MetricOf(const std::string& metric, const v1::Job& job) {
  const std::optional<double> value = job::Objective{metric}.ValueIn(job.progress().eval());
  return value && job.progress().eval().samples() > 0 ? job::FormatMetric(metric, *value) : "-";
}

// For a column of many jobs. Those that have another say which.
std::string MainMetricOf(const std::string& heading, const v1::Job& job) {
  const std::string own = MainMetric(job);
  if (own == heading || !job.progress().has_eval()) return MetricOf(own, job);
  return absl::StrCat(MetricOf(own, job), " (", job::TitleOf(own), ")");
}

std::string ValidationLossOf(const v1::Job& job) {
  return job.progress().eval().samples() > 0 ? absl::StrFormat("%.4f", job.progress().eval().loss())
                                             : "-";
}

std::string OutcomeOf(const v1::SweepTrial& trial) {
  if (trial.state() != v1::TRIAL_STATE_PRUNED) return history::StateName(trial);
  return absl::StrCat("PRUNED after epoch ", trial.pruned_at_epoch());
}

std::string MetricOfSweep(const v1::Sweep& sweep) {
  return job::Objective::Parse(sweep.spec().metric()).value_or(job::Objective{"loss"}).metric;
}

std::string ValueOf(const std::string& metric, const v1::SweepTrial& trial) {
  const std::optional<double> value = job::Objective{metric}.ValueIn(trial.evaluation().eval());
  return value && trial.has_evaluation() ? job::FormatMetric(metric, *value) : "-";
}

std::string DateOf(double seconds) {
  return absl::FormatTime("%Y-%m-%d %H:%M", absl::UnixEpoch() + absl::Seconds(seconds),
                          absl::LocalTimeZone());
}

double AccuracyOf(const ClassReport::Class& one) {
  return static_cast<double>(one.correct) / static_cast<double>(one.samples);
}

// With few classes, each row goes on with its part of the confusion matrix.
Rows ClassRows(const ClassReport& report) {
  constexpr int64_t kMaxRowsShown = 20;
  const int64_t count = std::ssize(report.classes);
  const int64_t columns = count <= kMaxRowsShown ? count : 0;
  std::vector<int64_t> shown;
  for (int64_t i = 0; i < count; ++i) {
    if (report.classes[i].samples > 0) shown.push_back(i);
  }
  Rows rows = {{"CLASS", "SAMPLES", "ACCURACY", columns > 0 ? "PREDICTED:" : ""}};
  if (std::ssize(shown) > kMaxRowsShown) {
    std::ranges::stable_sort(shown, {}, [&](int64_t i) { return AccuracyOf(report.classes[i]); });
    shown.resize(kMaxRowsShown);
    rows[0][0] = "WORST CLASSES";
  }
  for (int64_t i = 0; i < columns; ++i) rows[0].push_back(report.classes[i].name);
  for (const int64_t i : shown) {
    const ClassReport::Class& one = report.classes[i];
    rows.push_back({one.name, WithCommas(one.samples), Percent(AccuracyOf(one)), ""});
    for (int64_t guess = 0; guess < columns; ++guess) {
      const auto cell = report.confusion.find({i, guess});
      rows.back().push_back(cell == report.confusion.end() ? "-" : WithCommas(cell->second));
    }
  }
  return rows;
}

std::string DescribeCheckpoints(const v1::Job& job) {
  std::string text = absl::StrCat(job.checkpoints_size(), ", the latest of step ",
                                  WithCommas(job.checkpoints().rbegin()->steps()));
  if (const v1::Checkpoint* best = job::Best(job.checkpoints())) {
    absl::StrAppend(
        &text, ", the best of step ", WithCommas(best->steps()), " (",
        best->best_by() == "top1" ? "" : job::TitleOf(best->best_by()) + " ",
        job::FormatMetric(best->best_by(), job::BestBy(job.spec(), job.progress().eval()).maximise
                                               ? best->score()
                                               : -best->score()),
        ")");
  }
  return text;
}

std::string DescribeJob(const v1::Job& job, const std::string& folder) {
  const v1::Progress& progress = job.progress();
  std::vector<std::vector<std::string>> rows = {
      {"Job " + job.id(), absl::StrCat(job.spec().project(), "/", job.spec().name())},
      {"State", history::ShownState(job)}};
  if (job.has_trial())
    rows.push_back(
        {"Trial", absl::StrCat(job.trial().number(), " of sweep ", job.trial().sweep())});
  if (!job.tags().empty()) rows.push_back({"Tags", absl::StrJoin(job.tags(), ", ")});
  for (const char* heading = "Notes";
       const std::string_view line : absl::StrSplit(job.notes(), '\n', absl::SkipEmpty()))
    rows.push_back({std::exchange(heading, ""), std::string(line)});
  if (!job.owner().empty()) rows.push_back({"Owner", job.owner()});
  if (job.spec().priority() != 0) rows.push_back({"Priority", absl::StrCat(job.spec().priority())});
  if (!job.waiting_for().empty()) rows.push_back({"Waiting for", job.waiting_for()});
  if (job.has_failure()) rows.push_back({"Error", job.failure().message()});
  if (progress.steps() > 0) {
    rows.push_back({"Steps", absl::StrFormat("%s, last loss %.4g", job::StepsOf(progress),
                                             progress.train_loss())});
    rows.push_back(
        {"Speed", absl::StrCat(job::SpeedOf(progress), " on ", Count(job.workers(), "worker"),
                               progress.transport() == "none" || progress.transport().empty()
                                   ? ""
                                   : ", by " + progress.transport())});
  }
  // The times of a few steps mean little.
  if (const auto found = telemetry::Diagnose(telemetry::RunningProfile(progress));
      history::SecondsOf(job) > 5 && !found.bottleneck.empty() && found.bottleneck != "compute") {
    rows.push_back({"Advice", found.advice});
  }
  if (progress.planned_bytes() > 0)
    rows.push_back(
        {"Planned memory", FormatBytes(progress.planned_bytes()) + " at a worker's peak"});
  if (progress.state_bytes() > 0) {
    rows.push_back({"Training state", absl::StrCat(FormatBytes(progress.state_bytes()), " in ",
                                                   job.spec().precision())});
  }
  if (const v1::LossScale& loss = progress.loss_scale(); loss.scale() > 0) {
    rows.push_back({"Loss scale", absl::StrCat(loss.scale(), ", after ",
                                               Count(loss.skipped_steps(), "skipped step"))});
  }
  if (job.recoveries() > 0) rows.push_back({"Recoveries", absl::StrCat(job.recoveries())});
  if (progress.eval().samples() > 0) rows.push_back(EvaluationRow(progress));
  if (progress.skipped_images() > 0)
    rows.push_back({"Skipped", Count(progress.skipped_images(), "corrupt image")});
  if (job.spec().model().has_pretrained())
    rows.push_back({"Pretrained", job.spec().model().pretrained()});
  if (!job.checkpoints().empty()) rows.push_back({"Checkpoints", DescribeCheckpoints(job)});
  if (!job.checkpoint_error().empty()) rows.push_back({"Not saved", job.checkpoint_error()});
  for (const std::string& change : job.provenance().changes()) rows.push_back({"Changed", change});
  if (const std::string& why = job.provenance().guarantee_lost(); !why.empty()) {
    rows.push_back({"Reproducible", "no: " + why});
  }
  if (!job.weights_sha256().empty()) rows.push_back({"Weights", "sha256 " + job.weights_sha256()});
  if (!folder.empty()) rows.push_back({"Results", folder});
  return Table(rows);
}

}  // namespace

std::string DescribeEvaluation(const v1::Progress& progress, const ClassReport& report) {
  if (report.classes.empty()) return Table({EvaluationRow(progress)});
  std::string text = Table({EvaluationRow(progress)}) + "\n\n" + Table(ClassRows(report));
  if (report.mistakes.empty()) return text;
  Rows rows = {{"WORST MISTAKES", "CLASS", "PREDICTED", "PROBABILITY"}};
  for (const auto& [prediction, truth, loss] : report.mistakes) {
    rows.push_back({prediction.file, truth, prediction.name, Percent(prediction.probability)});
  }
  return text + "\n\n" + Table(rows);
}

std::string DescribeModel(const ModelListing& model) {
  Rows rows = {{"TENSOR", "SHAPE", "ROLE"}};
  for (const auto& [name, shape, role] : model.tensors)
    rows.push_back({name, absl::StrJoin(shape, "x"), role});
  const std::string mapping =
      model.fields.empty()
          ? absl::StrCat(absl::StrJoin(model.input, "x"), " to ", Count(model.classes, "score"))
          : model.fields + " to its loss";
  return absl::StrCat(Table(rows), "\n\nFrom ", mapping, ", with ", Count(model.weights, "weight"),
                      " to train.");
}

std::string ModelsTable(const std::vector<ZooListing>& models) {
  Rows rows = {{"ARCH", "WEIGHTS", "SIZE", "PRETRAINED", "CACHED"}};
  for (const auto& [name, weights, repository, cached, side] : models) {
    rows.push_back({name, WithCommas(weights), absl::StrCat(side),
                    repository.empty() ? "-" : repository,
                    repository.empty() ? "-"
                    : cached           ? "yes"
                                       : "no"});
  }
  return Table(rows);
}

std::string JobsTable(const std::vector<v1::Job>& jobs) {
  const auto evaluated =
      std::ranges::find_if(jobs, [](const v1::Job& job) { return job.progress().has_eval(); });
  const std::string metric = evaluated == jobs.end() ? "top1" : MainMetric(*evaluated);
  std::vector<std::vector<std::string>> rows = {{"ID", "STATE", "PROJECT", "NAME", "STEPS",
                                                 absl::AsciiStrToUpper(job::TitleOf(metric)),
                                                 "WORKERS", "SUBMITTED"}};
  const bool has_tags =
      std::ranges::any_of(jobs, [](const v1::Job& job) { return !job.tags().empty(); });
  if (has_tags) rows[0].emplace_back("TAGS");
  for (const v1::Job& job : jobs) {
    rows.push_back({job.id(), history::ShownState(job), job.spec().project(), job.spec().name(),
                    job::StepsOf(job.progress()), MainMetricOf(metric, job),
                    absl::StrCat(job.workers()), DateOf(job.submitted_at())});
    if (has_tags) rows.back().push_back(absl::StrJoin(job.tags(), ","));
  }
  return Table(rows);
}

std::string ComparisonTable(const std::vector<v1::Job>& jobs, const Rows& settings) {
  Rows rows;
  const auto add = [&](const char* name, const auto& cell) {
    rows.push_back({name});
    for (const v1::Job& job : jobs) rows.back().push_back(cell(job));
  };
  const auto add_if_differing = [&](const char* name, const auto& cell) {
    add(name, cell);
    if (std::equal(rows.back().begin() + 2, rows.back().end(), rows.back().begin() + 1))
      rows.pop_back();
  };
  add("JOB", [](const v1::Job& job) { return job.id(); });
  rows.insert(rows.end(), settings.begin(), settings.end());
  add_if_differing("(data)", [](const v1::Job& job) { return job.data_fingerprint(); });
  add_if_differing("(device)", [](const v1::Job& job) { return job.progress().device(); });
  add_if_differing("(lockstep)", [](const v1::Job& job) { return job.version(); });
  for (auto& row : rows) std::ranges::replace(row, "", "-");
  rows.emplace_back();
  add("state", history::ShownState);
  add("steps", [](const v1::Job& job) { return job::StepsOf(job.progress()); });
  std::set<std::string> metrics;
  for (const v1::Job& job : jobs) {
    const v1::Progress& progress = job.progress();
    for (const auto& [name, value] :
         job::ShownMetrics(progress.eval().metrics(), progress.classes()))
      metrics.insert(name);
  }
  for (const std::string& name : metrics)
    add(job::TitleOf(name).c_str(), std::bind_front(MetricOf, name));
  add("validation loss", ValidationLossOf);
  add("train loss",
      [](const v1::Job& job) { return absl::StrFormat("%.4g", job.progress().train_loss()); });
  add("samples/s", [](const v1::Job& job) {
    return WithCommas(std::llround(job.progress().samples_per_second()));
  });
  add("time", [](const v1::Job& job) { return FormatDuration(history::SecondsOf(job)); });
  add("weights", [](const v1::Job& job) { return job.weights_sha256().substr(0, 12); });
  return Table(rows);
}

std::string DescribeTrial(const v1::Sweep& sweep, const v1::SweepTrial& trial) {
  const std::string metric = MetricOfSweep(sweep);
  return absl::StrCat(
      "trial ", trial.number(), " (", absl::StrJoin(trial.settings(), " "), "): ", OutcomeOf(trial),
      ", ",
      trial.error().empty() ? job::TitleOf(metric) + " " + ValueOf(metric, trial) : trial.error());
}

std::string TrialsTable(const v1::Sweep& sweep, const std::vector<TrialResult>& trials) {
  const std::string own = MetricOfSweep(sweep);
  const std::string metric = own == "loss" && !trials.empty() ? MainMetric(trials[0].job) : own;
  Rows rows = {{"TRIAL", "JOB", "OUTCOME", absl::AsciiStrToUpper(job::TitleOf(metric)),
                "VALIDATION LOSS", "SETTINGS"}};
  for (const auto& [trial, job] : trials) {
    rows.push_back({absl::StrCat(trial.number()), trial.job(), OutcomeOf(trial),
                    ValueOf(metric, trial), ValueOf("loss", trial),
                    absl::StrJoin(trial.settings(), " ")});
  }
  const std::string folder = trials.empty() || !sweep.has_best() ? "" : trials[0].job.folder();
  return Table(rows) + (folder.empty() ? "" : "\n\nThe best is in " + Printable(folder));
}

std::string SweepsTable(const std::vector<v1::Sweep>& sweeps) {
  Rows rows = {{"SWEEP", "STATE", "NAME", "TRIALS", "PRUNED", "BEST", "SUBMITTED"}};
  for (const v1::Sweep& sweep : sweeps) {
    const std::string metric = MetricOfSweep(sweep);
    rows.push_back({sweep.id(), job::StateName(sweep.state()), sweep.spec().name(),
                    absl::StrCat(sweep.ended_trials(), "/", sweep.trials()),
                    absl::StrCat(sweep.pruned_trials()),
                    sweep.has_best()
                        ? absl::StrCat(job::TitleOf(metric), " ", ValueOf(metric, sweep.best()),
                                       " (job ", sweep.best().job(), ")")
                        : "-",
                    DateOf(sweep.submitted_at())});
  }
  return Table(rows);
}

std::string NodesTable(const std::vector<v1::NodeStatus>& nodes) {
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "ROLE", "THREADS", "GPU", "JOBS", "STATE", "ADDRESS", "HTTP", "MACHINE", "LABELS"}};
  for (const v1::NodeStatus& status : nodes) {
    const v1::Node& node = status.node();
    rows.push_back({node.name(), job::RoleName(node.role()), absl::StrCat(node.threads()),
                    node.has_gpu() ? node.gpu().model() : "-",
                    status.jobs().empty() ? "-" : absl::StrJoin(status.jobs(), ","),
                    status.unavailable().empty() ? "ready" : status.unavailable(), node.address(),
                    node.http_address(), node.machine(), absl::StrJoin(node.labels(), ",")});
  }
  return Table(rows);
}

std::string FindingsTables(const std::vector<Finding>& machine,
                           const std::vector<PairFinding>& pairs) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(machine.size());
  for (const auto& [subject, fault, text] : machine) {
    rows.push_back({subject, fault ? "FAULT: " + text : text});
  }
  std::string tables = Table(rows);
  if (pairs.empty()) return tables;
  rows = {{"WORKER", "WORKER", "LATENCY", "EACH WAY", "BY"}};
  for (const auto& [first, second, result] : pairs) {
    if (!result.ok()) {
      rows.push_back({first, second, "-", "-", absl::StrCat("FAULT: ", result.status().message())});
      continue;
    }
    rows.push_back({first, second, absl::StrFormat("%.3f ms", 1e3 * result->latency_seconds()),
                    FormatBytes(std::llround(result->bytes_per_second())) + "/s",
                    result->transport()});
  }
  return tables + "\n\n" + Table(rows);
}

void Show(const v1::Job& job, bool json, const std::string& folder) {
  Print(json ? SummaryJson(job) : DescribeJob(job, folder));
}

Exit Conclude(const v1::Job& job, bool json, const std::string& folder) {
  v1::Job shown = job;
  if (!json) shown.clear_failure();
  Show(shown, json, folder);
  if (job.has_failure()) PrintError(job.failure().message());
  if (job.state() == v1::JOB_STATE_SUCCEEDED) return Exit::kDone;
  return job.failure().bad_input() ? Exit::kBadInput : Exit::kFailed;
}

}  // namespace lockstep::cli
