#include "job/events.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "base/text.h"

namespace lockstep::job {

std::string Percent(double fraction) { return absl::StrFormat("%.2f%%", 100 * fraction); }

std::string StepsOf(const v1::Progress& progress) {
  if (progress.total_steps() == 0) return "0";
  return absl::StrCat(WithCommas(progress.steps()), "/", WithCommas(progress.total_steps()));
}

std::string DescribeSteps(const v1::Progress& progress) {
  return absl::StrFormat("top1 %.0f%%  top5 %.0f%%  step %s (data %s)", 100 * progress.train_top1(),
                         100 * progress.train_top5(), FormatSeconds(progress.step_seconds()),
                         FormatSeconds(progress.data_wait_seconds()));
}

std::string DescribeEvent(const v1::JobEvent& event) {
  if (event.has_logged()) {
    const v1::Progress& at = event.logged();
    return absl::StrFormat("step %s  epoch %d  loss %.4g  lr %.4g  %s", StepsOf(at), at.epoch(),
                           at.train_loss(), at.learning_rate(), DescribeSteps(at));
  }
  if (event.has_evaluated()) {
    const v1::Progress& at = event.evaluated();
    return absl::StrFormat("epoch %d/%d  test loss %.4f  top-1 %s  top-5 %s", at.epoch(),
                           at.total_epochs(), at.eval().loss(), Percent(at.eval().top1()),
                           Percent(at.eval().top5()));
  }
  return event.note() + event.detail() + event.output();
}

std::string_view KindOf(const v1::JobEvent& event) {
  const auto* field = v1::JobEvent::descriptor()->FindFieldByNumber(event.kind_case());
  return field != nullptr ? field->name() : "note";
}

}  // namespace lockstep::job
