#pragma once

#include "base/clock.h"
#include "base/file.h"

namespace lockstep {

// From here on SIGINT, SIGTERM and SIGHUP only make StopRequested true. A second SIGINT ends the
// process at once.
void CatchStopSignals();

// For a child that its parent stops: a signal to all of a job's processes must not end it first.
void IgnoreStopSignals();

// The end of standard input then has the effect of a signal. A parent's death brings that end.
void StopAtEndOfInput();

// Has the effect of a first signal.
void RequestStop();

bool StopRequested();

// Returns StopRequested(), as soon as it is true or after `timeout`.
bool WaitForStop(Duration timeout);

// Lets one thread end another's wait for a descriptor.
class WakeUp {
 public:
  WakeUp();

  void Ring() const;
  // Until it has been rung since the last wait, `other` can be read, or `timeout` has passed.
  void Wait(Duration timeout, const Descriptor* other = nullptr) const;

 private:
  Descriptor event_;
};

}  // namespace lockstep
