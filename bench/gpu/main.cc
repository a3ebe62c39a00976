#include <iostream>

#include <absl/strings/numbers.h>

#include "bench/gpu/driver.h"
#include "ops/cuda/loader.h"

namespace lockstep::bench {
namespace {

absl::Status PrintGpus() {
  ASSIGN_OR_RETURN(const ops::cuda::GpuInventory inventory, ops::cuda::ListGpus());
  PrintResult({{"libraries", inventory.libraries}, {"gpus", inventory.gpus.size()}});
  for (const ops::cuda::Gpu& gpu : inventory.gpus) {
    PrintResult(
        {{"gpu", gpu.name}, {"bytes", gpu.bytes}, {"sm", gpu.capability}, {"uuid", gpu.uuid}});
  }
  return absl::OkStatus();
}

absl::Status Dispatch(const std::vector<std::string>& words) {
  if (words.size() == 1 && words[0] == "gpus") return PrintGpus();
  if (words.size() == 2 && words[0] == "check") return CheckJob(words[1]);
  if (int number = 0; words.size() == 3 && absl::SimpleAtoi(words[1], &number) && number >= 0) {
    if (words[0] == "hash" && number > 0) return HashSteps(words[2], number);
    if (words[0] == "time") return TimeSteps(words[2], number);
    if (words[0] == "nccl") return LeadNccl(number, words[2] == "two-hosts");
    if (words[0] == "nccl-peer") return FollowNccl(number, words[2]);
  }
  return BadInput(
      "usage: driver gpus | check JOB | hash BRANCHES JOB | time SECONDS JOB | "
      "nccl PEER_GPU one-host|two-hosts");
}

}  // namespace
}  // namespace lockstep::bench

int main(int argc, char** argv) {
  const absl::Status status = lockstep::bench::Dispatch({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
