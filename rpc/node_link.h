#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "rpc/coordinator_client.h"
#include "rpc/host.h"

namespace lockstep::rpc {

// A worker's or a server's tie to its coordinator. It sends heartbeats from a thread of its own,
// and keeps the latest word on what the node should be doing. While the coordinator is down that
// word stands, so work goes on.
class NodeLink {
 public:
  static absl::StatusOr<std::unique_ptr<NodeLink>> Start(const std::string& coordinator,
                                                         v1::NodeRole role, int threads,
                                                         const Host& host);
  NodeLink(const NodeLink&) = delete;
  // Tells the coordinator that the node is leaving.
  ~NodeLink();

  // Waits up to `timeout` for the tasks to differ from those last returned. Fails if the
  // coordinator will not have this node.
  absl::StatusOr<std::vector<v1::Task>> Tasks(Duration timeout);

  const CoordinatorClient& client() const { return *client_; }

 private:
  NodeLink() = default;

  void Beat();

  v1::Node node_;
  std::optional<CoordinatorClient> client_;
  std::atomic<bool> leaving_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  absl::StatusOr<std::vector<v1::Task>> tasks_ = std::vector<v1::Task>();
  bool unread_ = false;

  std::thread thread_;
};

}  // namespace lockstep::rpc
