#pragma once

#include <memory>
#include <string>

#include "ops/collectives.h"
#include "sync/meeting.h"

namespace lockstep::sync {

// Collectives over TLS. Rank 0 makes up the group's key, and the others learn it at the meeting,
// which is itself for nodes alone. A pair of ranks connects when it first talks. Returns once this
// rank has reached its neighbours. The invitation must be the meeting's.
absl::StatusOr<std::unique_ptr<ops::Collectives>> NewTlsGroup(std::unique_ptr<Meeting> meeting,
                                                              const Invitation& invitation,
                                                              const std::string& host,
                                                              const std::string& ports);

}  // namespace lockstep::sync
