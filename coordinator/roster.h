#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "coordinator/policy.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::coordinator {

// The nodes that are alive, and which generation of which jobs each has a part in. Not thread-safe.
class Roster {
 public:
  using Generations = std::map<int64_t, int64_t>;

  // Returns whether that changes the capacity.
  bool Heard(const v1::Node& node, const std::string& revision, Instant now);
  // Takes every node as heard from: for when the silence was our own.
  void Forgive(Instant now);
  std::vector<std::string> SilentSince(Instant time) const;
  void Remove(const std::string& id) { members_.erase(id); }

  // Adds the record's nodes if they are unknown, as they are after a restart.
  void Assign(int64_t job, const v1::JobRecord& record, Instant now);
  // Nodes that are `in_doubt` may be dead, and get no work until they are heard from.
  void Release(int64_t job, const v1::JobRecord& record, bool in_doubt);
  bool any_in_doubt() const;

  Capacity capacity() const;
  // The least busy.
  std::vector<v1::Node> Choose(v1::NodeRole role, int64_t count) const;

  // Null if there is no such node.
  const v1::Node* Find(const std::string& id) const;
  // By job.
  Generations JobsOf(const std::string& id) const;
  std::string RevisionOf(const std::string& id) const;
  v1::ListNodesResponse List() const;

 private:
  struct Member {
    v1::Node node;
    Instant heard;
    Generations jobs;
    bool in_doubt = false;
  };

  std::map<std::string, Member> members_;
};

}  // namespace lockstep::coordinator
