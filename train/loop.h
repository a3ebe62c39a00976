#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lockstep/v1/job.pb.h"
#include "ops/backend.h"
#include "sync/exchange.h"
#include "train/seat.h"
#include "train/setup.h"

namespace lockstep::train {

// Hears from the training loop, on the loop's thread. Every worker of a job hears the same losses
// and evaluations.
class Observer {
 public:
  virtual ~Observer() = default;
  // At the start, after the first step, and then about ten times a second.
  virtual void OnProgress(const v1::Progress& progress) = 0;
  virtual void OnEvent(const v1::JobEvent& event) = 0;
};

struct Participant {
  ops::Backend& backend;
  Observer& observer;
  Seat seat;
  // Null for a lone worker that uses no server.
  sync::Exchange* exchange = nullptr;
  // The bytes of model.weights, if the job has any.
  std::optional<std::string_view> start_weights;
};

// The one training loop. Returns the bytes of model.safetensors.
absl::StatusOr<std::string> Train(const Setup& setup, const Participant& me);

}  // namespace lockstep::train
