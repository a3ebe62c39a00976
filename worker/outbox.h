#pragma once

#include <deque>
#include <vector>

#include "lockstep/v1/cluster.pb.h"

namespace lockstep::worker {

// Appends the steps of one stats to another.
void Add(const v1::WorkerStats& later, v1::WorkerStats& worker_stats);

// Appends a report to those that wait to be sent, as a part of the last one where it can be.
// Returns the one that it is now in.
v1::TaskReport& Enqueue(const v1::TaskReport& report, std::deque<v1::TaskReport>& outbox);

// As reports that each fit well in a gRPC message. The last has all but the events and steps that
// go before it.
std::vector<v1::TaskReport> Split(v1::TaskReport report);

}  // namespace lockstep::worker
