#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "rpc/host.h"

namespace lockstep::coordinator {

struct Options {
  rpc::HostOptions host;
  // Holds the database and the artifacts.
  Path state;
  // s3://BUCKET/PREFIX, if the artifacts are to be there instead.
  std::string artifacts;
  // The state is a private cluster's, and goes when the coordinator stops. That is when standard
  // input ends, and at no signal, so that jobs can still be saved when all processes get one.
  bool temporary = false;
  double heartbeat_timeout_seconds = 10;
  // Of JobService, for each account, or without accounts for each host.
  int calls_a_second = 2000;
  // 0 keeps jobs for ever.
  double retention_days = 0;
  // Lets gradients cross the network unencrypted, even with credentials.
  bool trusted_network = false;
  // Each is NAME=URL.
  std::vector<std::string> webhooks;
  // So that a private cluster's job has the id under which it is recorded.
  int64_t first_id = 1;
};

// Is the coordinator until the process is asked to stop.
absl::Status Run(const Options& options);

}  // namespace lockstep::coordinator
