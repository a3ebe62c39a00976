#include "train/metrics/step_meter.h"

#include <algorithm>

#include "base/tracer.h"

namespace lockstep::train {

void StepMeter::Start(sync::Exchange* exchange) {
  exchange_ = exchange;
  if (exchange_ != nullptr) exchange_->TakeTraffic();
  mark_ = Now();
}

void StepMeter::Lap(int64_t step, int64_t samples, Duration data_wait) {
  const sync::Traffic traffic = exchange_ != nullptr ? exchange_->TakeTraffic() : sync::Traffic();
  const Instant begin = std::exchange(mark_, Now());
  Tracer::OfProcess().Add({.activity = Activity::kStep,
                           .name = "step",
                           .begin = begin,
                           .end = mark_,
                           .step = step,
                           .amount = samples});
  const double compute = Seconds(mark_ - begin - data_wait - traffic.waited);
  worker_stats_.add_data_wait(static_cast<float>(Seconds(data_wait)));
  worker_stats_.add_compute(static_cast<float>(compute));
  worker_stats_.add_communication(static_cast<float>(Seconds(traffic.waited)));
  worker_stats_.set_samples(worker_stats_.samples() + samples);
  worker_stats_.set_sent_bytes(worker_stats_.sent_bytes() + traffic.sent_bytes);
  worker_stats_.set_received_bytes(worker_stats_.received_bytes() + traffic.received_bytes);

  // The first step is part of start-up.
  if (!std::exchange(warm_, true)) return;
  const double kept = std::max(0.5, 1 - Seconds(mark_ - begin) / 10);
  steps_ = kept * steps_ + 1;
  samples_ = kept * samples_ + static_cast<double>(samples);
  data_wait_ = kept * data_wait_ + Seconds(data_wait);
  compute_ = kept * compute_ + compute;
  communication_ = kept * communication_ + Seconds(traffic.waited);
}

v1::StepTimes StepMeter::Means() const {
  v1::StepTimes means;
  if (steps_ == 0) return means;
  means.set_samples(samples_ / steps_);
  means.set_data_wait(data_wait_ / steps_);
  means.set_compute(compute_ / steps_);
  means.set_communication(communication_ / steps_);
  return means;
}

}  // namespace lockstep::train
