#pragma once

#include <sys/types.h>

#include <map>

#include "base/clock.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::rpc {

// Measures what this process and a trainer of its use. Not thread-safe.
class UsageMeter {
 public:
  // `trainer` is 0 if there is none. Calls in quick succession give the same answer.
  const v1::NodeUsage& Read(const v1::Node& node, pid_t trainer);

 private:
  v1::NodeUsage usage_;
  Instant read_at_;
  std::map<pid_t, double> cpu_seconds_;
};

}  // namespace lockstep::rpc
