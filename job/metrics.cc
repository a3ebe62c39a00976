#include "job/metrics.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "job/recipe.h"
#include "job/task.h"

namespace lockstep::job {
namespace {

bool IsAccuracy(std::string_view metric) { return metric == "top1" || metric == "top5"; }

// From the words of its name. "dice_loss" and "top1_error" fall.
std::optional<bool> Rises(std::string_view name) {
  const std::set<std::string> words = absl::StrSplit(absl::AsciiStrToLower(name), '_');
  const auto has_any = [&](std::string_view list) {
    const std::vector<std::string> known = absl::StrSplit(list, ' ');
    return std::ranges::any_of(known,
                               [&](const std::string& word) { return words.contains(word); });
  };
  if (has_any("loss error err mae mse rmse mape nll kl perplexity ppl wer cer distance"))
    return false;
  if (has_any(
          "top1 top5 accuracy acc f1 auc auroc map precision recall iou miou dice r2 psnr ssim"))
    return true;
  return std::nullopt;
}

}  // namespace

absl::Status CheckMetricName(std::string_view name) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!name.empty() && name.size() <= 40 && absl::ascii_isalpha(name[0]) &&
      std::ranges::all_of(name, is_plain) && name != "samples") {
    return absl::OkStatus();
  }
  return BadInput(Quoted(name),
                  " cannot name a metric; use up to 40 letters, digits and underscores");
}

std::vector<std::string> StepMetricsOf(const v1::JobSpec& spec) {
  const Task task = TaskOf(spec);
  if (task == Task::kClassification) return {"top1", "top5"};
  if (task == Task::kRegression) return {"mae"};
  if (task == Task::kCausalLm) return {"perplexity"};
  return {};
}

std::vector<std::string> SetMetricsOf(const v1::JobSpec& spec) {
  std::set<std::string> names(spec.metrics().begin(), spec.metrics().end());
  const Task task = TaskOf(spec);
  if (task == Task::kMultiLabel) names.insert({"f1", "map"});
  if (task == Task::kRegression) names.insert({"rmse", "r2"});
  if (task == Task::kSegmentation) names.insert({"miou", "dice"});
  return {names.begin(), names.end()};
}

std::vector<std::string> MetricNamesOf(const v1::JobSpec& spec) {
  std::vector<std::string> names = StepMetricsOf(spec);
  std::ranges::move(SetMetricsOf(spec), std::back_inserter(names));
  return names;
}

std::map<std::string, double> Sorted(const Metrics& metrics) {
  return {metrics.begin(), metrics.end()};
}

std::map<std::string, double> SortedOrZeros(const v1::JobSpec& spec, const Metrics& metrics) {
  std::map<std::string, double> sorted = Sorted(metrics);
  if (!metrics.empty() || spec.model().has_program()) return sorted;
  for (const std::string& name : StepMetricsOf(spec)) sorted[name] = 0;
  return sorted;
}

std::map<std::string, double> ShownMetrics(const Metrics& metrics, int64_t classes) {
  std::map<std::string, double> shown = Sorted(metrics);
  if (0 < classes && classes <= 5) shown.erase("top5");
  return shown;
}

std::string TitleOf(std::string_view metric) {
  return IsAccuracy(metric) ? absl::StrCat("top-", metric.substr(3)) : Printable(metric);
}

std::string FormatMetric(std::string_view metric, double value) {
  if (IsAccuracy(metric)) return absl::StrFormat("%.2f%%", 100 * value);
  const bool is_large = 9999 < std::abs(value) && std::abs(value) < 1e9;
  return is_large ? absl::StrFormat("%.0f", value) : absl::StrFormat("%.4g", value);
}

absl::StatusOr<Objective> Objective::Parse(std::string_view text) {
  const std::string start = absl::AsciiStrToLower(text.substr(0, 4));
  const bool is_explicit = start == "min:" || start == "max:";
  std::string name(absl::StripAsciiWhitespace(text.substr(is_explicit ? 4 : 0)));
  for (const char* usual : {"loss", "top1", "top5"}) {
    if (LooseName(name) == usual) name = usual;
  }
  RETURN_IF_ERROR(CheckMetricName(name));
  const std::optional<bool> rises = is_explicit ? start == "max:" : Rises(name);
  if (rises) return Objective{name, *rises};
  return BadInput(Quoted(name), " may be better lower or higher; write min:", name,
                  " or max:", name);
}

std::optional<double> Objective::ValueIn(const v1::Evaluation& evaluation) const {
  if (metric == "loss") return evaluation.loss();
  const auto found = evaluation.metrics().find(metric);
  return found == evaluation.metrics().end() ? std::nullopt : std::optional(found->second);
}

double Objective::ScoreOf(const v1::Evaluation& evaluation) const {
  const double value = ValueIn(evaluation).value_or(NAN);
  if (std::isnan(value)) return -HUGE_VAL;
  return maximise ? value : -value;
}

absl::Status Objective::CheckAmong(std::span<const std::string> metrics) const {
  std::vector<std::string> all(metrics.begin(), metrics.end());
  all.emplace_back("loss");
  if (std::ranges::count(all, metric) > 0) return absl::OkStatus();
  return BadInput(Quoted(metric), " is not one of the model's metrics; ", Suggest(metric, all));
}

Objective BestBy(const v1::JobSpec& spec, const v1::Evaluation& evaluation) {
  const std::string usual = evaluation.metrics().contains("top1") ? "top1" : "loss";
  return Objective::Parse(spec.checkpoint().has_best_by() ? spec.checkpoint().best_by() : usual)
      .value_or(Objective{"loss"});
}

}  // namespace lockstep::job
