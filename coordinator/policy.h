#pragma once

#include <span>
#include <string>
#include <vector>

#include "coordinator/placement.h"
#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// The nodes that can be given work. The jobs' records say which of them are busy.
struct Supply {
  Nodes workers;
  Nodes servers;
};

// What is to become of one job.
struct Decision {
  // What a queued job starts on, or what a running one gains.
  Nodes workers;
  Nodes servers;
  // A running job gives these up, or saves and goes back to the queue.
  Nodes released;
  bool preempt = false;
  // For one that starts, as in its JobRecord.
  std::string device_kind;
  bool backfilled = false;
  // What it waits for, or why it gets something else than it asked for. May be empty.
  std::string why;
};

// Decides for each unfinished job; they come oldest first. It is a pure function.
//
// Queued jobs take turns by priority. Within one, the project that holds the fewest workers goes
// first. A job starts only with all of its least workers and servers. Failing that it takes them,
// if that is enough, first from elastic jobs and then by pre-empting whole ones:
//   - from those of a lower priority;
//   - from those of its own that were backfilled while it waited;
//   - and what is above their least from those of a project that holds more than its share.
// Later jobs backfill the workers that it cannot use yet, but not the servers' memory that it
// needs. What no queued job wants goes to the jobs that can grow, in the same order.
std::vector<Decision> Schedule(std::span<const v1::JobRecord* const> jobs, const Supply& supply);

}  // namespace lockstep::coordinator
