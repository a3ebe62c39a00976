#pragma once

#include <string>
#include <vector>

#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// A change to one job, not yet stored.
//
//   QUEUED --Start--> RUNNING --Report--> SUCCEEDED or FAILED
//      ^                 |
//      +----Interrupt----+  (FAILED instead, if that keeps happening)
//
// Cancel ends a job in either of the first two states.
class Transition {
 public:
  explicit Transition(v1::JobRecord record) : record_(std::move(record)) {}

  void Start(const std::vector<v1::Node>& workers, const std::vector<v1::Node>& servers);
  void Report(const v1::TaskReport& report);
  // The next generation replays the job from its start, to the same bits.
  void Interrupt(const std::string& cause);
  void Cancel();
  void Note(const std::string& text);

  const v1::JobRecord& record() const { return record_; }
  const std::vector<v1::JobEvent>& events() const { return events_; }

 private:
  void Add(v1::JobEvent event);
  void Leave(v1::JobState next);

  v1::JobRecord record_;
  std::vector<v1::JobEvent> events_;
};

}  // namespace lockstep::coordinator
