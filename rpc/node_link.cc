#include "rpc/node_link.h"

#include <unistd.h>

#include <utility>

#include "base/log.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "base/version.h"

namespace lockstep::rpc {

absl::StatusOr<std::unique_ptr<NodeLink>> NodeLink::Start(const std::string& coordinator,
                                                          v1::NodeRole role, int threads,
                                                          const Host& host) {
  std::unique_ptr<NodeLink> link(new NodeLink());
  const auto stop = [&leaving = link->leaving_] { return leaving || StopRequested(); };
  ASSIGN_OR_RETURN(link->client_, CoordinatorClient::Create(coordinator, stop));
  v1::Node& node = link->node_;
  node.set_id(UnguessableId());
  node.set_role(role);
  node.set_name(Printable(absl::StrCat(HostName(), "/", getpid())));
  node.set_address(host.address());
  node.set_http_address(host.http_address());
  node.set_threads(threads);
  node.set_version(kVersion);
  link->thread_ = std::thread(&NodeLink::Beat, link.get());
  return link;
}

NodeLink::~NodeLink() {
  if (!thread_.joinable()) return;
  leaving_ = true;
  thread_.join();
  client_->Leave(node_.id()).IgnoreError();
}

absl::StatusOr<std::vector<v1::Task>> NodeLink::Tasks(Duration timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] { return unread_; });
  unread_ = false;
  return tasks_;
}

void NodeLink::Beat() {
  const auto publish = [&](absl::StatusOr<std::vector<v1::Task>> tasks) {
    const std::scoped_lock lock(mutex_);
    tasks_ = std::move(tasks);
    unread_ = true;
    changed_.notify_all();
  };
  v1::HeartbeatRequest request;
  *request.mutable_node() = node_;
  std::optional<bool> connected;
  while (!leaving_ && !StopRequested()) {
    const absl::StatusOr<v1::HeartbeatResponse> response = client_->Heartbeat(request);
    const absl::Status& status = response.status();
    if (absl::IsUnauthenticated(status) || absl::IsFailedPrecondition(status)) {
      return publish(
          BadInput("the coordinator at ", client_->address(), " refuses: ", status.message()));
    }
    if (!status.ok()) {
      if (absl::IsCancelled(status) || StopRequested()) continue;
      if (std::exchange(connected, false) != false) Warn(status.message(), "; trying again");
      WaitForStop(std::chrono::milliseconds(200));
      continue;
    }
    if (std::exchange(connected, true) != true) {
      Log("joined the coordinator at ", client_->address(), " as ", node_.name());
    }
    if (response->revision() == request.revision()) continue;
    request.set_revision(response->revision());
    publish(std::vector(response->tasks().begin(), response->tasks().end()));
  }
}

}  // namespace lockstep::rpc
