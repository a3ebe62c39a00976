#pragma once

#include "base/status.h"

namespace lockstep::worker {

// The body of a trainer process: reads its TrainerOrders from standard input, trains, and writes
// TaskReports to standard output. A job's failure is reported there, not returned.
absl::Status RunTrainer();

}  // namespace lockstep::worker
