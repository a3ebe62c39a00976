#include "worker/run.h"

#include <array>
#include <memory>

#include "base/signals.h"
#include "rpc/node_link.h"
#include "worker/task_run.h"

namespace lockstep::worker {
namespace {

// The running job's figures. Its series go when it does, so that their number stays bounded.
class JobGauges {
 public:
  explicit JobGauges(telemetry::Metrics& metrics)
      : busy_(metrics.NewGauges("worker_busy", "1 while the worker has a job.").Add({})),
        families_{&metrics.NewGauges("train_steps", "Steps taken."),
                  &metrics.NewGauges("train_loss", "The latest step's loss."),
                  &metrics.NewGauges("train_samples_per_second", "The whole job's throughput.")} {}

  void Show(const std::string& job, const v1::Progress& progress) {
    const std::array values = {static_cast<double>(progress.steps()), progress.train_loss(),
                               progress.samples_per_second()};
    for (size_t i = 0; i < values.size(); ++i) families_[i]->Add({{"job_id", job}}).Set(values[i]);
    busy_.Set(1);
  }

  void Forget(const std::string& job) {
    for (telemetry::Gauges* family : families_) family->Remove(&family->Add({{"job_id", job}}));
    busy_.Set(0);
  }

 private:
  telemetry::Gauge& busy_;
  std::array<telemetry::Gauges*, 3> families_;
};

v1::TrainerOrders OrdersFor(const v1::Task& task, const Options& options) {
  v1::TrainerOrders orders;
  *orders.mutable_task() = task;
  orders.set_threads(options.threads);
  for (const std::string& root : options.data_roots) orders.add_data_roots(RealPath(root));
  if (const Path shared = Environment("LOCKSTEP_DATA_DIR"); !shared.empty()) {
    orders.add_data_roots(RealPath(shared));
  }
  return orders;
}

}  // namespace

absl::Status Run(const Options& options) {
  constexpr std::chrono::milliseconds kPoll(50);
  telemetry::Metrics metrics("worker");
  JobGauges gauges(metrics);
  ASSIGN_OR_RETURN(const auto host,
                   rpc::Host::Start(options.host, {}, metrics, options.coordinator));
  ASSIGN_OR_RETURN(const auto link, rpc::NodeLink::Start(options.coordinator, v1::NODE_ROLE_WORKER,
                                                         options.threads, *host));
  std::unique_ptr<TaskRun> run;
  while (!StopRequested()) {
    const bool busy = run && !run->done();
    ASSIGN_OR_RETURN(const std::vector<v1::Task> tasks,
                     link->Tasks(busy ? Duration::zero() : kPoll));
    if (run && (tasks.empty() || tasks[0].job() != run->task().job() ||
                tasks[0].generation() != run->task().generation())) {
      run->Abandon();
      gauges.Forget(run->task().job());
      run.reset();
    }
    if (!run && !tasks.empty()) {
      run = std::make_unique<TaskRun>(OrdersFor(tasks[0], options), link->client());
    }
    if (run && !run->done()) {
      run->Advance(kPoll);
      gauges.Show(run->task().job(), run->progress());
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::worker
