#include "worker/job_metrics.h"

#include <utility>

#include "telemetry/machine.h"

namespace lockstep::worker {

JobMetrics::JobMetrics(telemetry::Metrics& metrics, const v1::Node& slot)
    : gpu_(slot.has_gpu() ? absl::StrCat(slot.gpu().index()) : ""),
      steps_(metrics.NewHistograms("train_step_seconds", "The duration of this worker's steps.")),
      phases_(
          metrics.NewHistograms("train_phase_seconds", "The duration of each phase of a step.")),
      staleness_(metrics.NewHistograms("train_staleness_steps",
                                       "How many updates out of date a step's weights were.")) {
  metrics.AddSampler(std::bind_front(&JobMetrics::Sample, this));
}

telemetry::Labels JobMetrics::With(telemetry::Labels labels) const {
  if (!gpu_.empty()) labels["gpu"] = gpu_;
  return labels;
}

void JobMetrics::Show(const v1::Task& task, const v1::Progress& progress, pid_t trainer) {
  const std::scoped_lock lock(mutex_);
  job_ = task.job();
  rank_ = task.rank();
  progress_ = progress;
  trainer_ = trainer;
}

telemetry::Histogram& JobMetrics::Series(telemetry::Histograms& family,
                                         const telemetry::Labels& labels,
                                         const telemetry::Histogram::BucketBoundaries& buckets) {
  telemetry::Histogram& series = family.Add(With(labels), buckets);
  in_use_[&series] = &family;
  return series;
}

void JobMetrics::Add(const v1::Task& task, const v1::WorkerStats& worker_stats) {
  if (worker_stats.compute().empty()) return;
  const telemetry::Labels labels = {{"job_id", task.job()}};
  for (const auto& [phase, times] : {std::pair{"data_wait", &worker_stats.data_wait()},
                                     {"compute", &worker_stats.compute()},
                                     {"communication", &worker_stats.communication()}}) {
    auto& series =
        Series(phases_, {{"job_id", task.job()}, {"phase", phase}}, telemetry::TimeBuckets());
    for (const float seconds : *times) series.Observe(seconds);
  }
  auto& steps = Series(steps_, labels, telemetry::TimeBuckets());
  auto& staleness = Series(staleness_, labels, {0, 1, 2, 4, 8, 16, 32, 64, 256, 1024});
  for (int i = 0; i < worker_stats.compute_size(); ++i) {
    steps.Observe(worker_stats.data_wait(i) + worker_stats.compute(i) +
                  worker_stats.communication(i));
    // A synchronous step lacks none.
    staleness.Observe(i < worker_stats.staleness_size() ? worker_stats.staleness(i) : 0);
  }
  const std::scoped_lock lock(mutex_);
  totals_.set_samples(totals_.samples() + worker_stats.samples());
  totals_.set_sent_bytes(totals_.sent_bytes() + worker_stats.sent_bytes());
  totals_.set_received_bytes(totals_.received_bytes() + worker_stats.received_bytes());
}

void JobMetrics::Forget() {
  for (const auto& [series, family] : std::exchange(in_use_, {})) family->Remove(series);
  const std::scoped_lock lock(mutex_);
  job_.clear();
  totals_.Clear();
}

void JobMetrics::Sample(telemetry::Samples& samples) {
  const std::scoped_lock lock(mutex_);
  samples.Add("worker_busy", "1 while the worker has a job.", job_.empty() ? 0 : 1, With({}));
  if (job_.empty()) return;
  const telemetry::Labels labels = With({{"job_id", job_}});
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    samples.Add(name, help, static_cast<double>(value), labels);
  };
  add("train_rank", "This worker's rank in the job.", rank_);
  add("train_steps", "Steps taken.", progress_.steps());
  add("train_loss", "The latest step's loss.", progress_.train_loss());
  for (const auto& [name, value] : progress_.train_metrics()) {
    samples.Add("train_metric", "Each metric of the latest step.", value,
                With({{"job_id", job_}, {"metric", name}}));
    if (name == "top1") add("train_accuracy_ratio", "The latest step's top-1 accuracy.", value);
  }
  add("train_learning_rate", "The latest step's learning rate.", progress_.learning_rate());
  add("train_samples_per_second", "The whole job's throughput.", progress_.samples_per_second());
  if (progress_.tokens_per_second() > 0)
    add("train_tokens_per_second", "The whole job's throughput in tokens.",
        progress_.tokens_per_second());
  add("train_samples_total", "Samples that this worker has processed.", totals_.samples());
  add("train_sent_bytes_total", "Bytes of gradients sent to workers or servers.",
      totals_.sent_bytes());
  add("train_received_bytes_total", "Bytes of gradients or weights received.",
      totals_.received_bytes());
  if (progress_.gradient_norm() > 0) {
    add("train_gradient_norm", "The gradient norm of a recent step, before clipping.",
        progress_.gradient_norm());
  }
  if (progress_.has_loss_scale()) {
    add("train_loss_scale", "What the loss is multiplied by, in fp16.",
        progress_.loss_scale().scale());
    add("train_skipped_steps_total", "Steps skipped because of an fp16 overflow.",
        progress_.loss_scale().skipped_steps());
  }
  add("train_state_bytes", "Memory for weights, gradients and optimizer state.",
      progress_.state_bytes());
  if (trainer_ != 0) telemetry::SampleProcess(trainer_, "trainer", labels, samples);
}

}  // namespace lockstep::worker
