#pragma once

#include "cli/exit.h"
#include "cli/local/local_cluster.h"
#include "cli/local/same_job.h"

namespace lockstep::cli {

// What `train` does on any rank but 0: it keeps one worker going for that rank's coordinator, and
// exits as the job does. FAILED_PRECONDITION if that job is not this one.
Result BeGuestRank(const LocalCluster::Options& options, v1::JobSpec spec, const GivenJob& given,
                   bool dry_run);

}  // namespace lockstep::cli
