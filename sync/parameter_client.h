#pragma once

#include <memory>
#include <stop_token>

#include "base/clock.h"
#include "lockstep/v1/cluster.pb.h"
#include "sync/exchange.h"

namespace lockstep::sync {

// An exchange through the task's parameter servers, each of which owns an even slice of the state
// and of its moments. It waits `timeout` to connect. Later waits end when a server stops answering
// pings or loses a worker, or when a stop is requested.
std::unique_ptr<Exchange> NewParameterClient(const v1::Task& task, Duration timeout,
                                             std::stop_token stop);

}  // namespace lockstep::sync
