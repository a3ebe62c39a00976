#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/v1/cluster.pb.h"

// Which workers go well together.
namespace lockstep::coordinator {

using Nodes = std::vector<const v1::Node*>;

// Allreduce needs every worker to reach every other.
bool CanMeet(const v1::Node& a, const v1::Node& b);
Nodes LargestGroupThatCanMeet(const Nodes& workers);

// Orders them so that the first `count` are on as few machines as can be. Of those that hold them
// all it takes the fullest, which leaves the emptier ones for larger jobs.
void Pack(int64_t count, Nodes& workers);

}  // namespace lockstep::coordinator
