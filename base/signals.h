#pragma once

#include "base/clock.h"

namespace lockstep {

// From here on SIGINT, SIGTERM and SIGHUP only make StopRequested true. A second SIGINT ends the
// process at once.
void CatchStopSignals();

bool StopRequested();

// Returns StopRequested(), as soon as it is true or after `timeout`.
bool WaitForStop(Duration timeout);

}  // namespace lockstep
