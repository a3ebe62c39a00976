#pragma once

#include <optional>

#include "base/clock.h"
#include "coordinator/lifecycle.h"

namespace lockstep::coordinator {

// A job's wait for trainers that may hang, as on a read, while their workers send heartbeats.
struct Wait {
  bool operator==(const Wait&) const = default;

  Duration timeout;
  void (Transition::*give_up)();
  // Of the last worker to be waited for, if each is owed all of the timeout.
  int64_t ticket = 0;
};

std::optional<Wait> WaitOf(const v1::JobRecord& record);

}  // namespace lockstep::coordinator
