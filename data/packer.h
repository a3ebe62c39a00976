#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "data/transforms.h"
#include "ops/packet.h"

namespace lockstep::data {

// All that decides a packet's bytes.
struct ShardRequest {
  ops::ShardInfo info;
  // Places in the epoch's order of samples.
  Range places;
  uint32_t epoch = 0;
};

// Turns requests for one split of a job into packets. Thread-safe.
class Packer {
 public:
  // The data set must outlive it. `classes` are the model's.
  static absl::StatusOr<std::unique_ptr<Packer>> Create(const v1::JobSpec& spec, Split split,
                                                        const Dataset& dataset,
                                                        Transforms transforms, int64_t classes);

  ops::PacketLayout Layout(int64_t samples) const;
  absl::Status Fill(const ShardRequest& request, float* packet, Workbench& bench) const;

  // The sample at one of a request's places, unless it is corrupt.
  int64_t IndexAt(const ShardRequest& request, int64_t place) const;

  // The corrupt samples that have been met, and a way to add those that other workers have.
  std::set<int64_t> skipped() const;
  bool HasSkipped(int64_t index) const;
  void AddSkipped(int64_t index) const;

 private:
  Packer(const v1::JobSpec& spec, Split split, const Dataset& dataset, Transforms transforms);

  absl::Status WeighClasses(int64_t classes);
  // Returns the index that took its place, if it is corrupt.
  absl::StatusOr<int64_t> Load(int64_t index, const ShardRequest& request, int64_t within,
                               Workbench& bench) const;
  // Mixes each image with the one before it, and returns the share that is left of its own.
  double Mix(const ShardRequest& request, std::span<float> images, std::vector<float>& spare) const;
  void WriteTargets(const ShardRequest& request, std::span<const int32_t> labels, double own_share,
                    float* targets) const;

  const v1::DataSpec data_;
  const v1::LossSpec loss_;
  const bool training_;
  const Dataset& dataset_;
  const Transforms transforms_;
  // Empty unless the packet has targets.
  std::vector<double> class_weights_;
  // Empty unless sampling is balanced. Classes without samples are left out.
  std::vector<std::vector<int32_t>> by_class_;

  mutable std::mutex mutex_;
  mutable std::set<int64_t> skipped_;
};

}  // namespace lockstep::data
