#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "job/recipe.h"
#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// What a job asks of its workers.
class Demand {
 public:
  // The record must outlive it.
  explicit Demand(const v1::JobRecord& record);

  const v1::JobRecord& record() const { return *record_; }
  const v1::JobSpec& spec() const { return record_->job().spec(); }
  int64_t fewest() const { return fewest_; }
  int64_t most() const { return most_; }

  bool Accepts(const v1::Node& slot) const { return MismatchWith(slot) == Mismatch::kNone; }
  // All of a job's workers are of one kind. It is "" if that need not be so.
  std::string_view KindOf(const v1::Node& slot) const;
  // Jobs with the same key accept the same slots, and need as many.
  std::string Key() const;
  // "2 workers with a GPU and the label ssd".
  std::string Describe(std::string_view noun = "worker") const;
  // Why it will not have a slot, if that says more than Describe does. Otherwise "".
  std::string Explain(const v1::Node& slot) const;

 private:
  enum class Mismatch : uint8_t { kNone, kGpu, kOther, kMemory, kRefused };

  bool UsesGpuOf(const v1::Node& slot) const;
  int64_t MemoryOf(const v1::Node& slot) const;
  Mismatch MismatchWith(const v1::Node& slot) const;

  const v1::JobRecord* record_;
  job::DeviceChoice device_;
  bool needs_gpu_;
  bool mixes_;
  int64_t fewest_;
  int64_t most_;
  // Empty until the job is bound to one.
  std::string_view kind_;
};

}  // namespace lockstep::coordinator
