#include "telemetry/analysis.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "base/math.h"
#include "telemetry/trace_part.h"

namespace lockstep::telemetry {
namespace {

using enum Activity;
using Packed = v1::TracePart::Span;
using Operators =
    std::map<std::tuple<Activity, std::string_view, std::string_view>, v1::OperatorTime>;

double SecondsOf(const Packed& span) { return static_cast<double>(span.duration()) / 1e9; }

// Spans are matched to steps by time, which leaves out evaluation and any step that was cut off.
v1::StepTimes AnalyseWorker(const v1::TracePart& part, std::set<int64_t>& numbers,
                            Operators& operators) {
  std::vector<Range> steps;
  double samples = 0;
  for (const Packed& span : part.spans()) {
    if (ActivityOf(span) != kStep) continue;
    steps.push_back({span.begin(), span.begin() + span.duration()});
    samples += static_cast<double>(span.amount());
    numbers.insert(span.step() + 1);
  }
  v1::StepTimes times;
  if (steps.empty()) return times;

  std::map<Activity, double> means;
  const auto count = static_cast<double>(steps.size());
  for (const Packed& span : part.spans()) {
    const auto step = std::ranges::upper_bound(steps, span.begin(), {}, &Range::end);
    if (step == steps.end() || span.begin() < step->begin) continue;
    const Activity activity = ActivityOf(span);
    means[activity] += SecondsOf(span) / count;
    if (activity != kForward && activity != kBackward && activity != kUpdate) continue;
    v1::OperatorTime& sum =
        operators[{activity, part.texts(span.name()), part.texts(span.layer())}];
    sum.set_launches(sum.launches() + 1);
    sum.set_seconds(sum.seconds() + SecondsOf(span));
    sum.set_flops(sum.flops() + static_cast<double>(span.amount()));
  }
  times.set_worker(part.process());
  times.set_samples(samples / count);
  times.set_data_wait(means[kDataWait]);
  times.set_communication(means[kCommunication]);
  times.set_compute(std::max(0., means[kStep] - means[kDataWait] - means[kCommunication]));
  // Shards run side by side, but one update has all the threads.
  times.set_update(std::min(means[kUpdate], times.compute()));
  if (const double passes = means[kForward] + means[kBackward]; passes > 0) {
    times.set_forward((times.compute() - times.update()) * means[kForward] / passes);
    times.set_backward((times.compute() - times.update()) * means[kBackward] / passes);
  }
  return times;
}

double UpdateSecondsOf(const v1::TracePart& server) {
  double seconds = 0;
  std::set<int64_t> steps;
  for (const Packed& span : server.spans()) {
    if (ActivityOf(span) != kUpdate) continue;
    seconds += SecondsOf(span);
    steps.insert(span.step());
  }
  return steps.empty() ? 0 : seconds / static_cast<double>(steps.size());
}

}  // namespace

v1::Profile Analyse(std::span<const v1::TracePart> parts) {
  v1::Profile profile;
  profile.set_format_version(1);
  std::set<int64_t> steps;
  Operators operators;
  for (const v1::TracePart& part : parts) {
    if (part.is_server()) {
      profile.set_server_update_seconds(
          std::max(profile.server_update_seconds(), UpdateSecondsOf(part)));
    } else if (v1::StepTimes times = AnalyseWorker(part, steps, operators);
               !times.worker().empty()) {
      *profile.add_workers() = std::move(times);
    }
  }
  if (steps.empty()) return profile;
  profile.set_first_step(*steps.begin());
  profile.set_last_step(*steps.rbegin());
  const auto count = static_cast<double>(steps.size());
  for (const auto& [key, sum] : operators) {
    v1::OperatorTime& mean = *profile.add_operators();
    mean.set_phase(NameOf(std::get<0>(key)));
    mean.set_name(std::get<1>(key));
    mean.set_layer(std::get<2>(key));
    mean.set_launches(sum.launches() / count);
    mean.set_seconds(sum.seconds() / count);
    mean.set_flops(sum.flops() / count);
  }
  std::ranges::stable_sort(*profile.mutable_operators(), std::greater(),
                           &v1::OperatorTime::seconds);
  return profile;
}

}  // namespace lockstep::telemetry
