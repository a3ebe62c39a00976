#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/status.h"

namespace lockstep::sync {

// Where the ranks of a group learn each other's addresses. Its errors are ABORTED.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;
  // Waits for every rank's next note, and returns them in rank order.
  virtual absl::StatusOr<std::vector<std::string>> AllGather(const std::string& note) = 0;
  // Fails if this rank is cut off from the host.
  virtual absl::Status CheckReachable() = 0;
};

struct RendezvousInfo {
  // Of the worker that hosts the rendezvous.
  std::string address;
  std::string name;
  int rank;
  int size;
  // How long to wait for a host that does not answer.
  Duration timeout;
  std::stop_token stop;
};

std::unique_ptr<Rendezvous> NewRendezvous(RendezvousInfo rendezvous_info);

// Bounds a wait for peers, which a transport would keep up for ever if one of them were dead.
class PeerWait {
 public:
  // Both must outlive it.
  PeerWait(Rendezvous& rendezvous, const RendezvousInfo& me) : rendezvous_(rendezvous), me_(me) {}

  void Begin() { last_reached_ = since_ = Now(); }
  // Longer than a first connection should take.
  bool IsOverdue() const { return Now() - since_ > me_.timeout; }
  // ABORTED once it is no longer worth waiting.
  absl::Status Check();

 private:
  Rendezvous& rendezvous_;
  const RendezvousInfo& me_;
  Instant since_;
  Instant last_reached_;
};

}  // namespace lockstep::sync
