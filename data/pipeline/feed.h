#pragma once

#include <stop_token>
#include <string>

#include "base/status.h"
#include "lockstep/v1/feed.pb.h"

namespace lockstep::data {

// The way to a process that draws a job's training samples. Thread-safe.
class Feed {
 public:
  virtual ~Feed() = default;

  // All of the shard's bytes. ABORTED means that a stop was requested.
  virtual absl::StatusOr<std::string> Draw(v1::Draw draw, const std::stop_token& stop) = 0;
};

}  // namespace lockstep::data
