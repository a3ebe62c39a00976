#include "telemetry/diagnosis.h"

#include <algorithm>
#include <vector>

#include <absl/strings/str_format.h>

namespace lockstep::telemetry {
namespace {

using Times = v1::StepTimes;

Times MeanOf(const v1::Profile& profile) {
  const auto mean = [&](double (Times::*field)() const) {
    double sum = 0;
    for (const Times& times : profile.workers()) sum += (times.*field)();
    return sum / profile.workers_size();
  };
  // A server's update is a part of what its workers wait for.
  const double remote = std::min(profile.server_update_seconds(), mean(&Times::communication));
  Times all;
  all.set_samples(mean(&Times::samples));
  all.set_data_wait(mean(&Times::data_wait));
  all.set_compute(mean(&Times::compute) + remote);
  all.set_communication(mean(&Times::communication) - remote);
  all.set_forward(mean(&Times::forward));
  all.set_backward(mean(&Times::backward));
  all.set_update(mean(&Times::update) + remote);
  return all;
}

// The update is left out where it is known, since it takes as long for few samples as for many.
void FindSlowest(const v1::Profile& profile, Diagnosis& diagnosis) {
  std::vector<std::pair<double, const Times*>> sample_times;
  for (const Times& times : profile.workers()) {
    if (times.samples() > 0) {
      sample_times.emplace_back((times.compute() - times.update()) / times.samples(), &times);
    }
  }
  if (sample_times.empty()) return;
  std::ranges::sort(sample_times);
  const auto& [slowest_pace, slowest] = sample_times.back();
  diagnosis.slowest_worker = slowest->worker();
  const auto& [usual_pace, usual] = sample_times[(sample_times.size() - 1) / 2];
  if (usual_pace > 0) diagnosis.slowdown = slowest_pace / usual_pace;
}

std::string ComputeAdvice(const v1::Profile& profile) {
  std::string advice = "The job is compute-bound";
  double total = 0;
  for (const v1::OperatorTime& one : profile.operators()) total += one.seconds();
  if (total > 0) {
    const v1::OperatorTime& first = profile.operators(0);
    absl::StrAppendFormat(&advice, ", with %.0f%% of that in %s%s%s", 100 * first.seconds() / total,
                          first.name(), first.layer().empty() ? "" : " of layer ", first.layer());
  }
  return advice + ": more threads, more workers or a GPU would make it faster.";
}

}  // namespace

Diagnosis Diagnose(const v1::Profile& profile) {
  Diagnosis diagnosis;
  if (profile.workers().empty()) return diagnosis;
  diagnosis.mean = MeanOf(profile);
  FindSlowest(profile, diagnosis);
  const double step = StepSeconds(diagnosis.mean);
  const Times& starved = *std::ranges::max_element(profile.workers(), {}, &Times::data_wait);
  const auto conclude = [&](const char* bottleneck, std::string advice) {
    diagnosis.bottleneck = bottleneck;
    diagnosis.advice = std::move(advice);
    return diagnosis;
  };
  if (starved.data_wait() > 0.2 * step) {
    return conclude("input", absl::StrFormat("The job is input-bound: %s waits for data for %.0f%% "
                                             "of a step. Give it more cores or data.threads, or "
                                             "use smaller images or a faster disk.",
                                             starved.worker(),
                                             100 * starved.data_wait() / StepSeconds(starved)));
  }
  if (diagnosis.slowdown > 1.75) {
    return conclude(
        "straggler",
        absl::StrFormat(
            "The job has a straggler: %s takes %.1f times as long for a sample as the others. Find "
            "what else loads its machine, or stop that worker.",
            diagnosis.slowest_worker, diagnosis.slowdown));
  }
  if (const double share = diagnosis.mean.communication() / step; share > 0.3) {
    return conclude("communication",
                    absl::StrFormat("The job is communication-bound: %.0f%% of a step is spent "
                                    "waiting for others. Use fewer "
                                    "workers, a faster link, or a larger batch_size.",
                                    100 * share));
  }
  if (const double share = diagnosis.mean.update() / step; share > 0.4) {
    return conclude(
        "update",
        absl::StrFormat(
            "The optimizer takes %.0f%% of a step. A larger batch_size would spread that over more "
            "samples.",
            100 * share));
  }
  return conclude("compute", ComputeAdvice(profile));
}

v1::Profile RunningProfile(const v1::Progress& progress) {
  v1::Profile profile;
  profile.set_format_version(1);
  *profile.mutable_workers() = progress.step_times();
  return profile;
}

}  // namespace lockstep::telemetry
