#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "coordinator/policy.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::coordinator {

// The nodes that are alive, and what part each has in which jobs. Not thread-safe.
class Roster {
 public:
  // Returns whether that changes the supply.
  bool Heard(const v1::Node& node, bool leaving, Instant now);
  // Takes every node as heard from: for when the silence was our own.
  void Forgive(Instant now);
  std::vector<std::string> SilentSince(Instant time) const;
  void Remove(const std::string& id) { members_.erase(id); }

  // Follows a change to a job, and returns whether any node's part has changed. It adds the nodes
  // that are unknown, as they are after a restart.
  bool Reassign(int64_t job, const v1::JobRecord& before, const v1::JobRecord& after, Instant now);

  // It points into this.
  Supply supply() const;

  // Null if there is no such node.
  const v1::Node* Find(const std::string& id) const;
  std::vector<int64_t> JobsOf(const std::string& id) const;
  // Changes whenever the node's tasks do.
  std::string RevisionOf(const std::string& id) const;
  v1::ListNodesResponse List() const;

 private:
  struct Member {
    v1::Node node;
    Instant heard;
    // The ticket and the generation, by job.
    std::map<int64_t, std::string> parts;
    bool leaving = false;
  };

  std::map<std::string, Member> members_;
};

// What the record gives one of its nodes to do.
v1::Task TaskFor(const std::string& node_id, const v1::JobRecord& record);

}  // namespace lockstep::coordinator
