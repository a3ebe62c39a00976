#pragma once

#include <span>
#include <string>
#include <vector>

#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// The nodes that can be given work, those to prefer first.
struct Supply {
  std::vector<const v1::Node*> idle_workers;
  std::vector<const v1::Node*> busy_workers;
  // A server takes any number of jobs.
  std::vector<const v1::Node*> servers;
};

struct Verdict {
  // What a queued job starts on, or what a running one gains. No workers if neither.
  std::vector<v1::Node> workers;
  std::vector<v1::Node> servers;
  // What it waits for, or why it gets something else than it asked for. May be empty.
  std::string why;
};

// Decides for each queued or running job, oldest first. A job starts whole or not at all, on as
// many idle workers as it can use. One that waits for busy workers holds back those behind it, so
// it cannot starve; one that the cluster is too small for does not. Running jobs grow into the
// workers that the queue then has no use for.
std::vector<Verdict> Schedule(std::span<const v1::JobRecord* const> jobs, Supply supply);

}  // namespace lockstep::coordinator
