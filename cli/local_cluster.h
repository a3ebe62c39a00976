#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "rpc/coordinator_client.h"

namespace lockstep::cli {

// A coordinator, workers and servers as child processes on loopback, with a token of their own.
// They stop when this is destroyed, and also if this process is killed.
class LocalCluster {
 public:
  struct Options {
    int workers;
    int servers;
    int threads;
    std::vector<std::string> data_roots;
  };

  // Returns once every node has joined. Call it before any other thread exists, since it sets the
  // token in the environment.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const Options& options);
  LocalCluster(const LocalCluster&) = delete;
  ~LocalCluster();

  const rpc::CoordinatorClient& client() const { return *client_; }

  // Fails if the coordinator or a server has died, or if fewer than `workers` workers are left.
  absl::Status CheckAlive(int64_t workers);

 private:
  struct Member {
    std::string role;
    std::unique_ptr<ChildProcess> process;
  };

  explicit LocalCluster(TemporaryFolder folder) : folder_(std::move(folder)) {}

  absl::Status Add(const std::string& role, std::vector<std::string> arguments);
  absl::StatusOr<std::string> StartCoordinator();
  absl::Status AwaitNodes(const Options& options);

  TemporaryFolder folder_;
  // The coordinator is first.
  std::vector<Member> members_;
  std::optional<rpc::CoordinatorClient> client_;
};

}  // namespace lockstep::cli
