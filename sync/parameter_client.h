#pragma once

#include <memory>

#include "lockstep/v1/cluster.pb.h"
#include "sync/exchange.h"

namespace lockstep::sync {

// An exchange through the task's parameter servers, each of which owns an even slice of the state.
// It keeps one stream open to each. Its waits end when a peer stops answering pings, when a server
// gives up on a step, or when the coordinator ends the generation.
std::unique_ptr<Exchange> NewParameterClient(const v1::Task& task);

}  // namespace lockstep::sync
