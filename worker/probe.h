#pragma once

#include <functional>

#include "base/status.h"
#include "lockstep/v1/worker.pb.h"

namespace lockstep::worker {

// Times collectives with one other worker. Like training, it takes a process of its own.
absl::StatusOr<v1::ProbeResponse> RunProbe(const v1::ProbeOrders& orders,
                                           const std::function<bool()>& cancelled);

// The body of that process.
absl::Status RunProber();

}  // namespace lockstep::worker
