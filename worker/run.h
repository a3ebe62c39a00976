#pragma once

#include <string>
#include <vector>

#include "rpc/host.h"

namespace lockstep::worker {

struct Options {
  rpc::HostOptions host;
  std::string coordinator;
  // Its slots share them.
  int threads = 1;
  // "all", "none", or numbers with commas between.
  std::string gpus = "all";
  std::vector<std::string> labels;
  // For jobs on the processor; its slots share it.
  int64_t memory_bytes = 0;
  // Jobs may read under these, and under $LOCKSTEP_DATA_DIR.
  std::vector<std::string> data_roots;
  // For allreduce. By default, the interface of the advertised address, and any ports.
  std::string interface;
  std::string ports;
};

// Is a worker until the process is asked to stop, and its jobs have handed over or saved their
// state. It offers a slot for each of its GPUs, or else one for its processor. A slot runs one task
// at a time, each in a trainer process of its own.
absl::Status Run(const Options& options);

}  // namespace lockstep::worker
