#pragma once

#include <memory>
#include <string>

#include "ops/core/collectives.h"
#include "sync/rendezvous.h"

namespace lockstep::sync {

// Sets the UCC_, UCX_ and NCCL_ variables that the user has not. Call it once, before any thread
// starts. `ports` is "FIRST-LAST". Either may be empty.
void ConfigureUcc(const std::string& interface, const std::string& ports);

absl::StatusOr<std::string> UccVersion();

// Collectives over shared memory between ranks on one machine, and over the network between others.
// Returns once all ranks have reached each other. `rendezvous_info` must be that of `rendezvous`.
//
// Taking a group apart can crash once a peer has died, so no group ever is. Each leaves a few
// descriptors and megabytes behind, and a process should make only so many.
absl::StatusOr<std::unique_ptr<ops::Collectives>> NewUccGroup(
    std::unique_ptr<Rendezvous> rendezvous, const RendezvousInfo& rendezvous_info);

}  // namespace lockstep::sync
