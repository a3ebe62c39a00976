#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// Collects the parts of a job's checkpoints, so that the job lists none that is half there.
class PendingCheckpoints {
 public:
  // Parts that are of no more use go into `discarded`.
  PendingCheckpoints(v1::JobRecord& record, std::vector<std::string>& discarded)
      : pending_(*record.mutable_pending_checkpoints()), discarded_(discarded) {}

  // Takes one of a report's checkpoints, and returns it once it is whole.
  std::optional<v1::Checkpoint> Add(const v1::Checkpoint& part, const v1::TaskReport& report);
  // Whether a worker of this generation has yet to send one.
  bool AwaitsPartOf(int64_t generation) const;
  void Clear();

 private:
  void Discard(const v1::Checkpoint& checkpoint);
  void DropOlderThan(int64_t steps, int64_t generation, const std::string& kept);

  google::protobuf::RepeatedPtrField<v1::PendingCheckpoint>& pending_;
  std::vector<std::string>& discarded_;
};

}  // namespace lockstep::coordinator
