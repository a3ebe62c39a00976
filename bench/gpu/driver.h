#pragma once

#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/file.h"

// The GPU bundle's side of lockstep, without the cluster around it, so that it needs no gRPC.
namespace lockstep::bench {

// Each result is a line of its own, which a later crash cannot take back.
inline void PrintResult(const nlohmann::json& result) { std::cout << result << '\n' << std::flush; }

// The shards that a job's batch is cut into. It needs no GPU.
absl::Status CheckJob(const Path& file);
// The state's hash after a few steps.
absl::Status HashSteps(const Path& file, int branches);
// A step's time in the second half of so many seconds, and then one traced step's operators.
absl::Status TimeSteps(const Path& file, double seconds);

// Rank 0, on GPU 0. Its peers are processes that it starts, which may claim to be on another host.
absl::Status LeadNccl(int peer_gpu, bool as_two_hosts);
absl::Status FollowNccl(int gpu, const std::string& unique_id_in_hex);

}  // namespace lockstep::bench
