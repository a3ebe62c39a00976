#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "cli/local/launcher.h"
#include "rpc/coordinator_client.h"

namespace lockstep::cli {

// A coordinator, workers and servers as child processes on loopback, with a token of their own.
// They stop when this is destroyed, and also if this process is killed.
//
// With several ranks each has one worker, and rank 0 has the rest. They listen on the network, and
// have credentials.
class LocalCluster {
 public:
  struct Options {
    int workers;
    int servers;
    int threads;
    // For each worker.
    int64_t memory_bytes;
    std::vector<std::string> data_roots;
    // Values for --gpus, which the workers take in turn.
    std::vector<std::string> gpus;
    // The coordinator's.
    std::string http = "127.0.0.1:0";
    int64_t job_id = 1;
    std::optional<Rank> rank;
    bool trusted_network = false;
  };

  // Sets the token in the environment, so call it, or Start, before any other thread exists.
  static absl::Status Secure(bool has_ranks);

  // Returns once every node has joined. All of its files go in `staging`.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const Options& options,
                                                             TemporaryFolder staging);
  LocalCluster(const LocalCluster&) = delete;
  ~LocalCluster();

  const rpc::CoordinatorClient& client() const { return *client_; }

  // Starts the coordinator or a server again if it has died, and so a worker if fewer than
  // `workers` are left. Fails if that keeps happening.
  absl::Status Revive(int64_t workers);

 private:
  struct Member {
    std::string role;
    std::vector<std::string> flags;
    std::vector<int> cores;
    std::unique_ptr<ChildProcess> process;
  };

  LocalCluster(TemporaryFolder folder, std::optional<Rank> rank)
      : folder_(std::move(folder)), rank_(std::move(rank)) {}
  bool has_coordinator() const { return !rank_ || rank_->number == 0; }

  absl::Status Launch(Member& member) const;
  absl::Status Add(const std::string& role, std::vector<std::string> flags,
                   std::vector<int> cores = {});
  absl::StatusOr<std::string> StartCoordinator(const Options& options);
  absl::Status AwaitNodes(const Options& options);

  TemporaryFolder folder_;
  const std::optional<Rank> rank_;
  // Any coordinator is first.
  std::vector<Member> members_;
  std::optional<rpc::CoordinatorClient> client_;
  std::vector<Instant> revivals_;
};

}  // namespace lockstep::cli
