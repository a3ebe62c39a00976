#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/status.h"

namespace lockstep::sync {

// Where the ranks of a group learn each other's addresses. Its errors are ABORTED.
class Meeting {
 public:
  virtual ~Meeting() = default;
  // Waits for every rank's next note, and returns them in rank order.
  virtual absl::StatusOr<std::vector<std::string>> Swap(const std::string& note) = 0;
  // Fails if this rank is cut off from the place.
  virtual absl::Status CheckReachable() = 0;
};

struct Invitation {
  // Of a worker.
  std::string address;
  std::string name;
  int rank;
  int size;
  // With a place that does not answer.
  Duration patience;
  std::stop_token stop;
};

std::unique_ptr<Meeting> NewMeeting(Invitation invitation);

// Bounds a wait for peers, which a transport would keep up for ever if one of them were dead.
class PeerWait {
 public:
  // Both must outlive it.
  PeerWait(Meeting& meeting, const Invitation& me) : meeting_(meeting), me_(me) {}

  void Begin() { last_reached_ = since_ = Now(); }
  // Longer than a first connection should take.
  bool IsOverdue() const { return Now() - since_ > me_.patience; }
  // ABORTED once it is no longer worth waiting.
  absl::Status Check();

 private:
  Meeting& meeting_;
  const Invitation& me_;
  Instant since_;
  Instant last_reached_;
};

}  // namespace lockstep::sync
