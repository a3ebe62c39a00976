#pragma once

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "data/loader.h"
#include "model/plan.h"
#include "train/setup.h"

namespace lockstep::train {

// A worker's model on its device: the state, a plan for each size of shard that the job has, and
// room to run a few shards at once. Each of those runs in a lane, which has a packet and an arena.
// Training and evaluation share the lanes.
class Lanes {
 public:
  // Takes as many lanes as the device likes and its memory allows. That changes no result. For
  // evaluation alone they are much smaller.
  static absl::StatusOr<Lanes> Create(const Setup& setup, ops::Backend& backend,
                                      model::Mode purpose = model::Mode::kTrain);

  ops::Backend& backend() const { return *backend_; }
  int64_t count() const { return count_; }
  int64_t largest_shard() const { return largest_shard_; }
  ops::Row state() const { return {state_->address(), state_layout_}; }

  // What a plan is made from.
  absl::StatusOr<model::Graph> GraphOf(const Setup& setup, model::Mode mode, int64_t samples) const;

  // The work of one shard in one lane.
  ops::Branch Bind(model::Mode mode, int64_t samples, int64_t lane, ops::Address result) const;

  // How many launches of such a branch in training make its result final from this byte on.
  int64_t LaunchesUntil(int64_t samples, int64_t result_offset) const {
    return plans_.at({model::Mode::kTrain, samples}).LaunchesUntil(result_offset);
  }

  absl::Status Upload(std::span<const std::byte> packet, int64_t lane) const {
    return backend_->Upload(packet, Packet(lane));
  }
  // Uploads the loader's next packets into the first `lanes`.
  absl::Status Fill(data::Loader& loader, int64_t lanes) const;

  // Of one lane.
  int64_t packet_bytes() const { return packet_bytes_; }
  int64_t arena_bytes() const { return lane_bytes_ - packet_bytes_; }

 private:
  Lanes() = default;

  absl::Status CompilePlans(const Setup& setup, model::Mode purpose);
  ops::Address Packet(int64_t lane) const { return memory_->address() + lane * lane_bytes_; }

  ops::Backend* backend_ = nullptr;
  std::map<std::pair<model::Mode, int64_t>, model::Plan> plans_;
  int64_t largest_shard_ = 0;
  int64_t count_ = 0;
  int64_t packet_bytes_ = 0;
  int64_t lane_bytes_ = 0;
  ops::RowLayout state_layout_;
  std::unique_ptr<ops::Buffer> state_;
  std::unique_ptr<ops::Buffer> memory_;
};

}  // namespace lockstep::train
