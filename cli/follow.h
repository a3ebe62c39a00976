#pragma once

#include <functional>
#include <string>

#include "rpc/coordinator_client.h"

namespace lockstep::cli {

// Shows a job's events and a progress bar until it has ended, keeping `job` up to date. A lost
// coordinator gets a minute to come back. `can_go_on` is asked at least once a second.
absl::Status Follow(const rpc::CoordinatorClient& client, v1::Job& job,
                    const std::function<absl::Status()>& can_go_on);

}  // namespace lockstep::cli
