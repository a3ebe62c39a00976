#include "train/predict/answer.h"

#include <algorithm>

#include <absl/strings/str_format.h>

#include "base/portable_math.h"
#include "base/text.h"
#include "data/targets.h"

namespace lockstep::train {
namespace {

using enum job::Task;

constexpr size_t kMaxShown = 20;

std::string Numbers(const data::Targets& targets, std::span<const double> values) {
  std::vector<std::string> parts;
  parts.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    parts.push_back(
        absl::StrFormat("%s%.6g", values.size() > 1 ? targets.names[i] + ": " : "", values[i]));
  }
  return FirstFew(parts, kMaxShown);
}

}  // namespace

Answer Answer::From(const Setup& setup, std::span<const float> outputs) {
  Answer answer = {{outputs.begin(), outputs.end()}};
  std::vector<double>& values = answer.values;
  const job::Task task = setup.task();
  if (task == kRegression) {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = setup.splits.targets->InUnits(values[i], i);
    return answer;
  }
  const int64_t best = std::ranges::max_element(outputs) - outputs.begin();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (task == kMultiLabel ? outputs[i] > 0 : i == best) answer.chosen.push_back(i);
  }
  std::ranges::stable_sort(answer.chosen, std::greater(), [&](int64_t i) { return outputs[i]; });
  if (task == kMultiLabel) {
    for (double& value : values) value = 1 / (1 + portable::Exp(std::min(-value, 700.)));
    return answer;
  }
  double sum = 0;
  for (double& value : values) sum += value = portable::Exp(value - outputs[best]);
  for (double& value : values) value /= sum;
  return answer;
}

std::string Answer::ToString(const Setup& setup) const {
  if (setup.task() == kRegression) return Numbers(*setup.splits.targets, values);
  std::vector<std::string> parts;
  parts.reserve(chosen.size());
  for (const int64_t index : chosen)
    parts.push_back(absl::StrFormat("%s (%.0f%%)", setup.ClassName(index), 100 * values[index]));
  return parts.empty() ? "no class" : FirstFew(parts, kMaxShown);
}

std::string TruthOf(const Setup& setup, int64_t index) {
  const int64_t label = setup.EvalLabel(index);
  if (!setup.splits.targets) return setup.ClassName(label);
  const data::Targets& targets = *setup.splits.targets;
  if (targets.are_numbers())
    return Numbers(targets,
                   std::span(targets.numbers).subspan(label * targets.width(), targets.width()));
  std::vector<std::string> names;
  for (const int32_t own : targets.classes[label]) names.push_back(targets.names[own]);
  return names.empty() ? "no class" : FirstFew(names, kMaxShown);
}

}  // namespace lockstep::train
