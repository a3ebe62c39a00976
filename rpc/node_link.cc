#include "rpc/node_link.h"

#include <unistd.h>

#include <utility>

#include "base/log.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/version.h"
#include "rpc/usage_meter.h"

namespace lockstep::rpc {

absl::StatusOr<std::unique_ptr<NodeLink>> NodeLink::Start(const std::string& coordinator,
                                                          v1::Node offer, const Host& host) {
  std::unique_ptr<NodeLink> link(new NodeLink());
  const auto stop = [&closing = link->closing_] { return closing.load(); };
  ASSIGN_OR_RETURN(link->client_, CoordinatorClient::Create(coordinator, stop));
  v1::Node& node = link->node_ = std::move(offer);
  node.set_id(UnguessableId());
  node.set_name(Printable(absl::StrCat(
      HostName(), "/", getpid(), node.has_gpu() ? absl::StrCat(":gpu", node.gpu().index()) : "")));
  node.set_address(host.address());
  node.set_http_address(host.http_address());
  node.set_version(kVersion);
  node.set_machine(host.machine());
  node.set_network_stack(NamespaceId("net"));
  node.set_on_loopback(host.on_loopback());
  link->beat_ = std::thread(&NodeLink::Beat, link.get());
  link->attendance_ = std::thread(&NodeLink::Attend, link.get());
  return link;
}

NodeLink::~NodeLink() {
  if (!beat_.joinable()) return;
  closing_ = true;
  beat_.join();
  // Before the attendance ends, which would look like a death.
  client().Leave(node_.id()).IgnoreError();
  gone_ = true;
  attendance_.join();
}

absl::StatusOr<std::vector<v1::Task>> NodeLink::Tasks() {
  const std::scoped_lock lock(mutex_);
  return tasks_;
}

bool NodeLink::MayStop() {
  if (!StopRequested()) return false;
  if (!leaving_since_) leaving_since_ = Now();
  const absl::StatusOr<std::vector<v1::Task>> tasks = Tasks();
  return !tasks.ok() || tasks->empty() || !connected_ ||
         Now() - *leaving_since_ > std::chrono::seconds(30);
}

void NodeLink::Publish(absl::StatusOr<std::vector<v1::Task>> tasks) {
  const std::scoped_lock lock(mutex_);
  tasks_ = std::move(tasks);
  wake_up_.Ring();
}

void NodeLink::Attend() {
  const CoordinatorClient attendee = client().WithStop([this] { return gone_.load(); });
  while (!closing_) {
    if (connected_) attendee.Attend(node_.id()).IgnoreError();
    if (!closing_) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

void NodeLink::Beat() {
  v1::HeartbeatRequest request;
  *request.mutable_node() = node_;
  // A heartbeat that is waiting for news gives way to one that has some.
  const CoordinatorClient beater =
      client().WithStop([&] { return closing_ || request.leaving() != StopRequested(); });
  bool warned = false;
  UsageMeter meter;
  while (!closing_) {
    *request.mutable_usage() = meter.Read(node_, trainer_);
    request.set_leaving(StopRequested());
    const absl::StatusOr<v1::HeartbeatResponse> response = beater.Heartbeat(request);
    const absl::Status& status = response.status();
    if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
        absl::IsFailedPrecondition(status)) {
      return Publish(
          BadInput("the coordinator at ", beater.address(), " refuses: ", status.message()));
    }
    if (absl::IsCancelled(status)) continue;
    if (!status.ok()) {
      connected_ = false;
      if (!std::exchange(warned, true) && !StopRequested())
        Warn(status.message(), "; trying again");
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      continue;
    }
    warned = false;
    if (!connected_.exchange(true)) {
      Log("joined the coordinator at ", beater.address(), " as ", node_.name());
    }
    if (response->revision() == request.revision()) continue;
    request.set_revision(response->revision());
    Publish(std::vector(response->tasks().begin(), response->tasks().end()));
  }
}

}  // namespace lockstep::rpc
