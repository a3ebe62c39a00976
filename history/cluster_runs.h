#pragma once

#include <memory>

#include "history/runs.h"
#include "rpc/coordinator_client.h"

namespace lockstep::history {

std::unique_ptr<Runs> NewClusterRuns(rpc::CoordinatorClient client);

}  // namespace lockstep::history
