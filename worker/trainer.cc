#include "worker/trainer.h"

#include <unistd.h>

#include "data/download.h"
#include "job/recipe.h"
#include "model/weights.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/loader.h"
#include "sync/parameter_client.h"
#include "train/loop.h"
#include "worker/frames.h"
#include "worker/reporter.h"

namespace lockstep::worker {
namespace {

absl::StatusOr<v1::TrainerOrders> ReadOrders(const Descriptor& channel) {
  v1::TrainerOrders orders;
  for (std::string received; !TakeFrame(received, orders);) {
    ASSIGN_OR_RETURN(const std::string bytes, channel.Read(1 << 16));
    if (bytes.empty()) return BadInput("a trainer is started by a worker, not by hand");
    received += bytes;
  }
  return orders;
}

absl::StatusOr<std::unique_ptr<ops::Backend>> OpenDevice(const v1::TrainerOrders& orders,
                                                         Reporter& reporter) {
  ASSIGN_OR_RETURN(const job::DeviceChoice choice, job::ParseDevice(orders.task().spec().device()));
  using enum job::DeviceChoice::Kind;
  if (choice.kind != kCpu) {
    absl::StatusOr<std::unique_ptr<ops::Backend>> gpu = ops::cuda::LoadBackend(choice.index);
    if (!absl::IsUnavailable(gpu.status())) return gpu;
    if (choice.kind == kCuda) {
      return BadInput("device: ", gpu.status().message(), "; use `device: cpu` or `auto`");
    }
    reporter.Note(absl::StrCat("using the CPU: ", gpu.status().message()));
  }
  return ops::cpu::NewBackend(orders.threads());
}

absl::StatusOr<train::Setup> Prepare(const v1::TrainerOrders& orders, Reporter& reporter) {
  const v1::JobSpec& spec = orders.task().spec();
  const auto download = [&](const data::CatalogEntry& entry) {
    reporter.Note(absl::StrCat("downloading ", entry.name));
    return data::Download(entry, [](std::string_view, int64_t, int64_t) { return true; });
  };
  const std::vector<Path> roots(orders.data_roots().begin(), orders.data_roots().end());
  ASSIGN_OR_RETURN(data::Splits splits, data::Open(spec.data(), {roots, download}));
  return train::Setup::Create(spec, std::move(splits));
}

absl::Status Train(const v1::TrainerOrders& orders, sync::Exchange* exchange, Reporter& reporter) {
  const v1::Task& task = orders.task();
  const Path folder = orders.folder();
  ASSIGN_OR_RETURN(const auto backend, OpenDevice(orders, reporter));
  ASSIGN_OR_RETURN(const train::Setup setup, Prepare(orders, reporter));
  train::Participant me = {*backend, reporter, {task.rank(), task.workers()}, exchange};
  std::string start_weights;
  if (task.spec().model().has_weights()) {
    ASSIGN_OR_RETURN(start_weights,
                     ReadFile(folder / kStartWeightsFile, model::kMaxWeightsFileBytes));
    me.start_weights = start_weights;
  }
  ASSIGN_OR_RETURN(const std::string weights, train::Train(setup, me));
  return task.rank() == 0 ? WriteFileAtomically(folder / kFinalWeightsFile, weights)
                          : absl::OkStatus();
}

}  // namespace

absl::Status RunTrainer() {
  if (isatty(STDIN_FILENO) != 0) return BadInput("a trainer is started by a worker, not by hand");
  ASSIGN_OR_RETURN(const v1::TrainerOrders orders, ReadOrders(Descriptor(dup(STDIN_FILENO))));
  Reporter reporter{Descriptor(dup(STDOUT_FILENO))};
  // What a library prints must not land among the reports.
  dup2(STDERR_FILENO, STDOUT_FILENO);

  // It outlives the report, so that the cause of a failure is out before peers notice it.
  const std::unique_ptr<sync::Exchange> exchange =
      orders.task().server_addresses().empty() ? nullptr : sync::NewParameterClient(orders.task());
  reporter.Finish(Train(orders, exchange.get(), reporter));
  return absl::OkStatus();
}

}  // namespace lockstep::worker
