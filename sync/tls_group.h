#pragma once

#include <memory>
#include <string>

#include "ops/core/collectives.h"
#include "sync/rendezvous.h"

namespace lockstep::sync {

// Collectives over TLS. Rank 0 makes up the group's key, and the others learn it at the rendezvous,
// which is itself for nodes alone. A pair of ranks connects when it first talks. Returns once this
// rank has reached its neighbours. `rendezvous_info` must be that of `rendezvous`.
absl::StatusOr<std::unique_ptr<ops::Collectives>> NewTlsGroup(
    std::unique_ptr<Rendezvous> rendezvous, const RendezvousInfo& rendezvous_info,
    const std::string& host, const std::string& ports);

}  // namespace lockstep::sync
