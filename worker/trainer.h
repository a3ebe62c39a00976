#pragma once

#include "base/status.h"

namespace lockstep::worker {

// The body of a trainer process: reads its TrainerOrders, gets ready, and then runs the generation
// of each Task that follows, writing TaskReports. A job's failure is reported there, not returned.
// It keeps its state until its worker ends it, since a later generation may need it.
absl::Status RunTrainer();

}  // namespace lockstep::worker
