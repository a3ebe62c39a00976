#include "job/schedule.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "base/portable_math.h"

namespace lockstep::job {
namespace {

// Half a cosine wave, as `done` goes from 0 to `length`.
double Anneal(double from, double to, double done, double length) {
  const double fraction = length > 0 ? std::clamp(done / length, 0.0, 1.0) : 1;
  return to + (from - to) * (1 + portable::CosPi(fraction)) / 2;
}

double OneCycle(const v1::ScheduleSpec& schedule, double peak, double step, double steps) {
  const double first = peak / schedule.div_factor();
  const double turn = schedule.pct_start() * steps - 1;
  if (step <= turn) return Anneal(first, peak, step, turn);
  return Anneal(peak, first / schedule.final_div_factor(), step - turn, steps - 1 - turn);
}

}  // namespace

double LearningRate(const v1::JobSpec& spec, int64_t step, int64_t steps_per_epoch) {
  const v1::ScheduleSpec& schedule = spec.schedule();
  const int64_t epoch = step / steps_per_epoch;
  const auto done = static_cast<double>(step);
  const auto steps = static_cast<double>(spec.epochs() * steps_per_epoch);
  const double warmup = static_cast<double>(schedule.warmup_steps()) +
                        std::round(schedule.warmup_epochs() * static_cast<double>(steps_per_epoch));
  double rate = spec.optimizer().lr();
  if (schedule.kind() == "step") {
    rate *= Power(schedule.gamma(), epoch / schedule.every_epochs());
  } else if (schedule.kind() == "multi_step") {
    const auto passed = [&](int32_t milestone) { return milestone <= epoch; };
    rate *= Power(schedule.gamma(), std::ranges::count_if(schedule.milestones(), passed));
  } else if (schedule.kind() == "cosine" && done >= warmup) {
    rate = Anneal(rate, schedule.min_lr(), done - warmup, steps - warmup);
  } else if (schedule.kind() == "one_cycle") {
    rate = OneCycle(schedule, rate, done, steps);
  }
  constexpr double kWarmupStart = 0.01;
  return done < warmup ? rate * (kWarmupStart + (1 - kWarmupStart) * done / warmup) : rate;
}

}  // namespace lockstep::job
