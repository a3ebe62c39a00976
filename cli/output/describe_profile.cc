#include "cli/output/describe_profile.h"

#include <cmath>
#include <ranges>
#include <vector>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "base/text.h"
#include "cli/output/terminal.h"
#include "telemetry/diagnosis.h"

namespace lockstep::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string Share(double part, double whole) {
  return absl::StrFormat("%.0f%%", 100 * part / whole);
}
std::string ThreeDigits(double value) { return absl::StrFormat("%.3g", value); }

Rows PhaseRows(const v1::StepTimes& mean, bool traced) {
  const double step = telemetry::StepSeconds(mean);
  Rows rows = {{"A STEP", FormatSeconds(step), ""}};
  const auto add = [&](const char* name, double seconds) {
    rows.push_back({name, FormatSeconds(seconds), Share(seconds, step)});
  };
  add("data wait", mean.data_wait());
  if (traced) add("forward", mean.forward());
  add(traced ? "backward" : "forward, backward and update",
      traced ? mean.backward() : mean.compute());
  add("communication not hidden", mean.communication());
  if (traced) add("update", mean.update());
  return rows;
}

Rows WorkerRows(const v1::Profile& profile, const telemetry::Diagnosis& diagnosis) {
  Rows rows = {{"WORKER", "SAMPLES", "DATA WAIT", "COMPUTE", "COMMUNICATION", ""}};
  for (const v1::StepTimes& times : profile.workers()) {
    const bool slowest = times.worker() == diagnosis.slowest_worker;
    rows.push_back({times.worker(), WithCommas(std::llround(times.samples())),
                    FormatSeconds(times.data_wait()), FormatSeconds(times.compute()),
                    FormatSeconds(times.communication()),
                    slowest ? absl::StrFormat("the slowest, by %.2fx", diagnosis.slowdown) : ""});
  }
  return rows;
}

Rows OperatorRows(const v1::Profile& profile) {
  constexpr int kMaxRowsShown = 25;
  double total = 0;
  for (const v1::OperatorTime& one : profile.operators()) total += one.seconds();
  Rows rows = {{"OPERATOR", "LAYER", "PHASE", "A STEP", "SHARE", "GFLOP/S"}};
  for (const v1::OperatorTime& one : profile.operators() | std::views::take(kMaxRowsShown)) {
    rows.push_back({one.name(), one.layer(), one.phase(), FormatSeconds(one.seconds()),
                    Share(one.seconds(), total),
                    absl::StrFormat("%.1f", one.flops() / one.seconds() / 1e9)});
  }
  if (const int more = profile.operators_size() - kMaxRowsShown; more > 0) {
    rows.push_back({absl::StrCat("and ", more, " more")});
  }
  return rows;
}

}  // namespace

std::string DescribeProfile(const v1::Profile& profile) {
  const telemetry::Diagnosis diagnosis = telemetry::Diagnose(profile);
  const bool traced = profile.last_step() > 0;
  std::vector<std::string> parts = {
      traced
          ? absl::StrCat("Steps ", WithCommas(profile.first_step()), " to ",
                         WithCommas(profile.last_step()),
                         profile.cut_short() ? ", which is all that fitted in the trace" : "")
          : "The latest steps, without a trace. For operators and memory, add --set profile=true.",
      Table(PhaseRows(diagnosis.mean, traced))};
  if (profile.workers_size() > 1) parts.push_back(Table(WorkerRows(profile, diagnosis)));
  if (traced) {
    Rows memory = {{"MEMORY OF A WORKER", ""}};
    for (const v1::MemoryUse& use : profile.memory())
      memory.push_back({use.name(), FormatBytes(use.bytes())});
    parts.insert(parts.end(), {Table(OperatorRows(profile)), Table(memory)});
  }
  parts.push_back(Printable(diagnosis.advice));
  return absl::StrJoin(parts, "\n\n");
}

std::string DescribeVerification(const VerifyReport& report) {
  if (!report.differs_at) {
    return absl::StrCat("Steps ", WithCommas(report.from_step), " to ",
                        WithCommas(report.same_until.value_or(0)), " give the recorded states, at ",
                        WithCommas(report.hashes), report.hashes == 1 ? " hash" : " hashes",
                        ", on ", report.device, ".\nThe last is ", report.state_hash, ".\n");
  }
  const std::string tensor = report.tensor.empty() ? "" : ", first in " + Printable(report.tensor);
  if (!report.file.empty()) {
    return absl::StrCat("The steps give the recorded states, but ", report.file,
                        " differs from the last", tensor, ".\n");
  }
  std::string text = absl::StrCat("The state after step ", WithCommas(*report.differs_at),
                                  " differs from the recorded one", tensor, ".\n");
  if (report.same_until)
    absl::StrAppend(&text, "It was still the same after step ", WithCommas(*report.same_until),
                    ".\n");
  if (!report.inexact_because.empty())
    absl::StrAppend(&text, "That may be because ", Printable(report.inexact_because), ".\n");
  return text;
}

std::string DescribeReplay(const ReplayReport& report) {
  Rows outputs = {
      {"LAYER", "OPERATOR", "SHAPE", "MEAN", "STD", "LOWEST", "HIGHEST", "ZEROS", "NOT FINITE"}};
  for (const auto& output : report.outputs) {
    outputs.push_back(
        {output.layer, output.name, ops::ToString(output.shape), ThreeDigits(output.mean),
         ThreeDigits(output.deviation), ThreeDigits(output.lowest), ThreeDigits(output.highest),
         Share(output.zeros, 1), output.not_finite > 0 ? WithCommas(output.not_finite) : "-"});
  }
  Rows tensors = {{"TENSOR", "NORM", "NORM OF ITS CHANGE"}};
  for (const auto& [name, norm, change] : report.tensors)
    tensors.push_back({name, ThreeDigits(norm), ThreeDigits(change)});
  Rows summary = {{"Step", absl::StrCat(WithCommas(report.step), ", replayed from step ",
                                        WithCommas(report.from_step))},
                  {"Loss", absl::StrFormat("%.9g", report.loss)}};
  if (!report.image.empty()) summary.push_back({"Batch", report.image});
  if (!report.first_not_finite.empty())
    summary.push_back({"First not finite", report.first_not_finite});
  return absl::StrJoin({Table(outputs), Table(tensors), Table(summary)}, "\n\n");
}

}  // namespace lockstep::cli
