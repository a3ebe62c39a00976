#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "coordinator/policy.h"
#include "lockstep/v1/coordinator.pb.h"

namespace lockstep::coordinator {

// The nodes that are alive, what part each has in which jobs, and which can take more. Not
// thread-safe.
class Roster {
 public:
  // Returns whether that changes the supply.
  bool RecordHeartbeat(const v1::Node& node, bool leaving, Instant now);
  void SetUsage(const std::string& id, const v1::NodeUsage& usage) {
    members_.at(id).usage = usage;
  }
  // Takes every node as heard from: for when the silence was our own.
  void ResetHeartbeats(Instant now);
  std::vector<std::string> SilentSince(Instant time) const;
  void Remove(const std::string& id) { members_.erase(id); }

  // Follows a change to a job, and returns the nodes whose parts may have changed. It adds the
  // nodes that are unknown, as they are after a restart.
  std::vector<std::string> Reassign(int64_t job, const v1::JobRecord& before,
                                    const v1::JobRecord& after, Instant now);

  // What the mark would be after the request.
  absl::StatusOr<v1::NodeMark> UpdatedMark(const v1::MarkNodesRequest& request) const;
  // Returns the nodes that it applies to.
  std::vector<std::string> SetMark(const v1::NodeMark& mark);

  // Quarantines a slot for ten minutes once its trainers have died in three jobs, with no success
  // between. Returns whether it did.
  bool NoteCrash(const std::string& id, int64_t job, Instant now);
  void QuarantineIndefinitely(const std::string& id) {
    members_.at(id).quarantined_until = Instant::max();
  }
  // Also forgets its crashes.
  void ClearQuarantine(const std::string& id);
  // Returns whether any quarantine has ended.
  bool ExpireQuarantines(Instant now);

  // It points into this.
  Supply supply() const;
  int CountWorkers() const;
  size_t size() const { return members_.size(); }
  // Null if there is no such node.
  const v1::Node* Find(const std::string& id) const;
  // Why its jobs must leave it, or "".
  std::string_view WhyVacate(const std::string& id) const { return WhyVacate(members_.at(id)); }
  std::vector<int64_t> JobsOf(const std::string& id) const;
  // Changes whenever the node's tasks do.
  std::string RevisionOf(const std::string& id) const;
  v1::NodeStatus StatusOf(const std::string& id) const;
  v1::ListNodesResponse List() const;

 private:
  struct Member {
    // With its marks' labels.
    v1::Node node;
    Instant heard;
    v1::NodeUsage usage;
    // The ticket and the generation, by job.
    std::map<int64_t, std::string> parts;
    std::vector<std::string> own_labels;
    // A node that is known only from a job's record has not been heard in person.
    bool introduced = false;
    bool leaving = false;
    bool drained = false;
    std::set<int64_t> crashed_in;
    std::optional<Instant> quarantined_until;
  };

  static std::string_view WhyVacate(const Member& member);
  void ApplyMarks(Member& member) const;

  std::map<std::string, Member> members_;
  std::map<std::string, v1::NodeMark> marks_;
};

// "worker host/123".
std::string Describe(const v1::Node& node);

// What the record gives one of its nodes to do.
v1::Task TaskFor(const std::string& node_id, const v1::JobRecord& record);

}  // namespace lockstep::coordinator
