#pragma once

#include <optional>
#include <string>

#include "base/status.h"
#include "rpc/address.h"

namespace lockstep::cli {

struct RankFlags {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::string dist_url;
};

// This process's place among several that run one `train`.
struct Rank {
  int number = 0;
  int count = 1;
  // Where rank 0 is the coordinator.
  rpc::Address rendezvous;
  // Its place among those of its machine, and its share of the cores.
  int on_machine = 0;
  int cores = 1;
};

// From the flags, or else from RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or else from srun's
// variables. Nothing for a process that is alone.
absl::StatusOr<std::optional<Rank>> FindRank(const RankFlags& flags);

// The same throughout a Slurm job, with or without srun, also after the job is requeued. Otherwise
// "".
std::string SlurmRunName();

// "gpu07" from "gpu[07-09,12],cpu1".
std::string FirstSlurmHost(std::string_view list);

}  // namespace lockstep::cli
