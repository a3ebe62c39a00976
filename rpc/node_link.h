#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/signals.h"
#include "rpc/coordinator_client.h"
#include "rpc/host.h"

namespace lockstep::rpc {

// A worker's or a server's tie to its coordinator. It sends heartbeats from a thread of its own,
// and keeps the latest word on what the node should be doing. While the coordinator is down that
// word stands, so work goes on.
class NodeLink {
 public:
  // `offer` has the role, and what the node has to give. The rest is filled in.
  static absl::StatusOr<std::unique_ptr<NodeLink>> Start(const std::string& coordinator,
                                                         v1::Node offer, const Host& host);
  NodeLink(const NodeLink&) = delete;
  // Tells the coordinator that the node has gone.
  ~NodeLink();

  // Fails if the coordinator will not have this node.
  absl::StatusOr<std::vector<v1::Task>> Tasks();
  // Rings when they change.
  const WakeUp& wake_up() const { return wake_up_; }

  // Once the process is asked to stop, the coordinator is told, and has the node's jobs hand over
  // or save their state. This becomes true when they have, or cannot, or 30 seconds have passed.
  bool MayStop();

  // The process whose use of the machine counts as this node's too, or 0.
  void SetTrainer(pid_t trainer) { trainer_ = trainer; }

  const v1::Node& node() const { return node_; }
  const CoordinatorClient& client() const { return *client_; }

 private:
  NodeLink() = default;

  void Beat();
  void Attend();
  void Publish(absl::StatusOr<std::vector<v1::Task>> tasks);

  v1::Node node_;
  std::optional<CoordinatorClient> client_;
  WakeUp wake_up_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> gone_ = false;
  std::atomic<bool> connected_ = false;
  std::atomic<pid_t> trainer_ = 0;
  std::optional<Instant> leaving_since_;

  std::mutex mutex_;
  absl::StatusOr<std::vector<v1::Task>> tasks_ = std::vector<v1::Task>();

  std::thread beat_;
  std::thread attendance_;
};

}  // namespace lockstep::rpc
