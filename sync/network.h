#pragma once

#include <memory>

#include "lockstep/v1/cluster.pb.h"
#include "ops/core/collectives.h"
#include "sync/rendezvous.h"

namespace lockstep::sync {

// How this process reaches the other ranks of its groups. Make one, before any thread starts.
class Network {
 public:
  // With `requires_tls`, UCC and NCCL are kept to loopback.
  Network(v1::NetworkChoice choice, bool requires_tls);

  // Over TLS if that is required and the ranks are not all on one machine, and otherwise over UCC.
  absl::StatusOr<std::unique_ptr<ops::Collectives>> Join(const RendezvousInfo& rendezvous_info);

  // How many it has made. Each leaks a few descriptors and megabytes.
  int ucc_groups() const { return ucc_groups_; }

 private:
  const v1::NetworkChoice choice_;
  const bool requires_tls_;
  int ucc_groups_ = 0;
};

}  // namespace lockstep::sync
