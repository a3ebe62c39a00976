#pragma once

#include "cli/output/terminal.h"
#include "data/progress.h"

namespace lockstep::cli {

// Stops the work once the process is asked to stop. The display must outlive it.
data::Progress ShownOn(ProgressDisplay& display);

}  // namespace lockstep::cli
