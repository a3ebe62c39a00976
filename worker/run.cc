#include "worker/run.h"

#include <malloc.h>

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "base/log.h"
#include "base/s3_url.h"
#include "base/text.h"
#include "job/labels.h"
#include "rpc/access.h"
#include "rpc/node_link.h"
#include "telemetry/machine.h"
#include "worker/gpus.h"
#include "worker/job_metrics.h"
#include "worker/service.h"
#include "worker/task_run.h"

namespace lockstep::worker {
namespace {

absl::Status CheckPorts(const std::string& ports) {
  const std::pair<std::string, std::string> ends = absl::StrSplit(ports, absl::MaxSplits('-', 1));
  int first = 0;
  int last = 0;
  if (ports.empty() ||
      (absl::SimpleAtoi(ends.first, &first) && absl::SimpleAtoi(ends.second, &last) && 0 < first &&
       first <= last && last <= 65535)) {
    return absl::OkStatus();
  }
  return BadInput("--ports: expected a range such as 40000-40100, but found ", Quoted(ports));
}

absl::Status CheckInterface(const Options& options) {
  if (options.interface.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string host, rpc::HostOfInterface(options.interface));
  if (options.host.insecure || rpc::OwnCredentials() != nullptr || rpc::Address{host}.IsLoopback())
    return absl::OkStatus();
  return BadInput(options.interface,
                  " can be reached from other machines, so it needs --credentials; ",
                  "or on a network that you trust, --insecure");
}

// What is the same for every slot and task.
v1::TrainerOrders CommonOrders(const Options& options, const rpc::Host& host) {
  v1::TrainerOrders orders;
  for (const std::string& root : options.data_roots)
    orders.add_data_roots(S3Url::IsOne(root) ? root : RealPath(root).string());
  if (const Path shared = Environment("LOCKSTEP_DATA_DIR"); !shared.empty()) {
    orders.add_data_roots(RealPath(shared));
  }
  v1::NetworkChoice& network = *orders.mutable_network();
  network.set_interface(options.interface.empty() ? host.interface() : options.interface);
  network.set_ports(options.ports);
  const std::string advertised = rpc::Address::Parse(host.address()).value_or(rpc::Address()).host;
  network.set_host(network.interface() == host.interface()
                       ? advertised
                       : rpc::HostOfInterface(network.interface()).value_or(advertised));
  return orders;
}

absl::StatusOr<std::vector<v1::Node>> Slots(const Options& options) {
  for (const std::string& label : options.labels)
    RETURN_IF_ERROR(At("--label", job::CheckLabel(label)));
  if (options.labels.size() > job::kMaxLabels)
    return BadInput("--label: the limit is ", job::kMaxLabels);
  const absl::StatusOr<std::vector<v1::Gpu>> gpus = HealthyGpus(options.gpus);
  if (IsBadInput(gpus.status())) return gpus.status();
  std::vector<v1::Node> slots(gpus.ok() ? gpus->size() : 1);
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i].set_role(v1::NODE_ROLE_WORKER);
    slots[i].set_threads(std::max(1, options.threads / static_cast<int>(slots.size())));
    slots[i].set_memory_bytes(options.memory_bytes / std::ssize(slots));
    slots[i].mutable_labels()->Assign(options.labels.begin(), options.labels.end());
    slots[i].set_why_no_gpu(Printable(gpus.status().message()));
    if (gpus.ok()) *slots[i].mutable_gpu() = (*gpus)[i];
  }
  return slots;
}

// Its trainers end with the calling thread.
absl::Status Serve(rpc::NodeLink& link, v1::TrainerOrders orders, JobMetrics& job_metrics) {
  *orders.mutable_slot() = link.node();
  orders.set_coordinator(link.client().address());
  orders.set_threads(link.node().threads());
  std::unique_ptr<TaskRun> run;
  while (!link.MayStop()) {
    ASSIGN_OR_RETURN(const std::vector<v1::Task> tasks, link.Tasks());
    if (run && (tasks.empty() || tasks[0].job() != run->task().job() ||
                tasks[0].ticket() != run->task().ticket())) {
      Log("job ", run->task().job(), ": left");
      job_metrics.Forget();
      run.reset();
    }
    if (!run && !tasks.empty()) {
      *orders.mutable_task() = tasks[0];
      run = std::make_unique<TaskRun>(orders, link.client(), link.wake_up());
    }
    if (run) {
      run->Advance(tasks[0]);
      job_metrics.Show(run->task(), run->progress(), run->trainer_id());
      job_metrics.Add(run->task(), run->TakeWorkerStats());
    }
    link.SetTrainer(run ? run->trainer_id() : 0);
    link.wake_up().Wait(std::chrono::milliseconds(100), run ? run->channel() : nullptr);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Run(const Options& options) {
  // Each job brings new threads. In time they would fill eight heaps a core, of 2 MiB each.
  mallopt(M_ARENA_MAX, 2);
  RETURN_IF_ERROR(CheckPorts(options.ports));
  RETURN_IF_ERROR(At("--interface", CheckInterface(options)));
  RETURN_IF_ERROR(rpc::ShareLocalToken(options.coordinator));
  ASSIGN_OR_RETURN(const std::vector<v1::Node> slots, Slots(options));
  telemetry::Metrics metrics("worker");
  std::deque<JobMetrics> job_metrics;
  std::map<std::string, int> cuda_indices;
  for (const v1::Node& slot : slots) {
    job_metrics.emplace_back(metrics, slot);
    if (slot.has_gpu()) cuda_indices[slot.gpu().uuid()] = slot.gpu().index();
  }
  metrics.AddSampler(std::bind_front(telemetry::SampleGpus, std::move(cuda_indices)));
  const std::unique_ptr<Service> service = Service::Create();
  ASSIGN_OR_RETURN(const auto host,
                   rpc::Host::Start(options.host, {service->grpc()}, metrics, options.coordinator));
  std::vector<std::unique_ptr<rpc::NodeLink>> links;
  for (const v1::Node& slot : slots) {
    ASSIGN_OR_RETURN(links.emplace_back(), rpc::NodeLink::Start(options.coordinator, slot, *host));
  }
  const v1::TrainerOrders orders = CommonOrders(options, *host);
  service->AllowProbes(links[0]->client(), host->address(), orders.network());

  std::vector<std::future<absl::Status>> served;
  served.reserve(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    served.push_back(std::async(std::launch::async, Serve, std::ref(*links[i]), orders,
                                std::ref(job_metrics[i])));
  }
  absl::Status status;
  for (std::future<absl::Status>& slot : served) status.Update(slot.get());
  return status;
}

}  // namespace lockstep::worker
