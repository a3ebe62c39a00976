#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "lockstep/v1/cluster.pb.h"
#include "sync/exchange.h"
#include "train/execute/rank_info.h"

namespace lockstep::train {

// One worker's part in one generation of a job.
struct Generation {
  RankInfo rank_info;
  // Null for a lone worker that uses no server.
  sync::Exchange* exchange = nullptr;
  std::stop_token stop;
  // Writes a checkpoint instead of training on.
  bool only_save = false;
  // The job's best checkpoint so far. It has no score if no checkpoint has one.
  v1::Checkpoint best;
  std::optional<v1::TraceOrder> trace;
  // As in a Task.
  std::vector<std::string> node_names;
  int64_t ticket = 0;
  // For workers that must never leave a step half done: ends the generation once all are level.
  std::stop_token drain;
};

}  // namespace lockstep::train
