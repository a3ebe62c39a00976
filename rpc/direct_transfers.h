#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/file.h"

namespace grpc {
class Channel;
}

namespace lockstep::rpc {

// Moves artifacts straight to and from the coordinator's S3 store. Where that is not on offer, or
// fails, the caller goes through the coordinator. Thread-safe.
class DirectTransfers {
 public:
  struct Caller {
    std::string authorization;
    std::function<bool()> stop;
  };

  explicit DirectTransfers(std::shared_ptr<grpc::Channel> channel) : channel_(std::move(channel)) {}

  // Returns the file's SHA-256, once it is an artifact.
  std::optional<std::string> Upload(const Path& file, const Caller& caller);
  // Whether all of it has gone to the sink. Otherwise its start may have.
  bool Read(const std::string& sha256, const Caller& caller, const ByteSink& sink);

 private:
  // A store that is out of reach is left alone for a while.
  void Note(const absl::Status& outcome);

  const std::shared_ptr<grpc::Channel> channel_;
  std::atomic<Instant> next_try_ = Instant::min();
  std::atomic<bool> has_warned_ = false;
};

}  // namespace lockstep::rpc
