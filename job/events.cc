#include "job/events.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "job/metrics.h"

namespace lockstep::job {

std::string Percent(double fraction) { return absl::StrFormat("%.2f%%", 100 * fraction); }

std::string StepsOf(const v1::Progress& progress) {
  if (progress.total_steps() == 0) return "0";
  return absl::StrCat(WithCommas(progress.steps()), "/", WithCommas(progress.total_steps()));
}

std::string SpeedOf(const v1::Progress& progress) {
  const double tokens = progress.tokens_per_second();
  return WithCommas(std::llround(tokens > 0 ? tokens : progress.samples_per_second())) +
         (tokens > 0 ? " tokens/s" : " samples/s");
}

std::string DescribeSteps(const v1::Progress& progress) {
  std::string text;
  for (const auto& [name, value] : ShownMetrics(progress.train_metrics(), progress.classes())) {
    const bool is_accuracy = TitleOf(name) != name;
    absl::StrAppend(
        &text, Printable(name), " ",
        is_accuracy ? absl::StrFormat("%.0f%%", 100 * value) : FormatMetric(name, value), "  ");
  }
  return absl::StrCat(text, "step ", FormatSeconds(progress.step_seconds()), " (data ",
                      FormatSeconds(progress.data_wait_seconds()), ")");
}

std::string DescribeEvent(const v1::JobEvent& event) {
  if (event.has_logged()) {
    const v1::Progress& at = event.logged();
    return absl::StrFormat("step %s  epoch %d  loss %.4g  lr %.4g  %s", StepsOf(at), at.epoch(),
                           at.train_loss(), at.learning_rate(), DescribeSteps(at));
  }
  if (event.has_evaluated()) {
    const v1::Progress& at = event.evaluated();
    std::string text = absl::StrFormat("epoch %d/%d  validation loss %.4f", at.epoch(),
                                       at.total_epochs(), at.eval().loss());
    for (const auto& [name, value] : ShownMetrics(at.eval().metrics(), at.classes()))
      absl::StrAppend(&text, "  ", TitleOf(name), " ", FormatMetric(name, value));
    return text;
  }
  if (event.has_sample()) {
    // It is one line, like every other event.
    const auto line = [](const std::string& text) {
      return Printable(absl::StrReplaceAll(text, {{"\n", "\\n"}}));
    };
    const std::string& prompt = event.sample().prompt();
    const size_t shown = std::min<size_t>(prompt.size(), 80);
    return absl::StrCat("sample: ", shown < prompt.size() ? "..." : "",
                        line(prompt.substr(prompt.size() - shown)), " >> ",
                        line(event.sample().text()));
  }
  return event.note() + event.detail() + event.output();
}

std::string_view KindOf(const v1::JobEvent& event) {
  const auto* field = v1::JobEvent::descriptor()->FindFieldByNumber(event.kind_case());
  return field != nullptr ? field->name() : "note";
}

}  // namespace lockstep::job
