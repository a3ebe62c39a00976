#pragma once

#include "cli/exit.h"
#include "cli/local/local_cluster.h"

namespace lockstep::cli {

// What `train` does on any rank but 0: it keeps one worker going for that rank's coordinator, and
// exits as the job does. FAILED_PRECONDITION if that job is not this one.
Result BeGuestRank(const LocalCluster::Options& options, const v1::JobSpec& spec);

}  // namespace lockstep::cli
