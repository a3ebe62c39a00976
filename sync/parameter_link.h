#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "base/clock.h"
#include "base/status.h"
#include "lockstep/v1/parameter_server.pb.h"

namespace lockstep::sync {

// A trainer's stream to one parameter server. One thread at a time may use it.
class ParameterLink {
 public:
  // Writes a message, or returns false once the stream is broken.
  using Writer = std::function<bool(const v1::ExchangeRequest&)>;

  // All its waits end when a stop is requested.
  static absl::StatusOr<std::unique_ptr<ParameterLink>> Open(const std::string& address,
                                                             Duration timeout,
                                                             const std::stop_token& stop);
  virtual ~ParameterLink() = default;

  // Runs `send` on the link's own thread, after all that was posted before it.
  virtual void Post(std::function<void(const Writer&)> send) = 0;
  // Returns once all that was posted has been sent.
  virtual void Flush() = 0;

  // This one flushes first.
  virtual absl::Status Write(const v1::ExchangeRequest& request) = 0;
  virtual absl::Status Read(v1::ExchangeResponse& response) = 0;
};

}  // namespace lockstep::sync
