#pragma once

#include <map>
#include <memory>
#include <stop_token>
#include <vector>

#include "data/pipeline/loader.h"
#include "sync/control_channel.h"
#include "train/execute/lanes.h"
#include "train/execute/rank_info.h"

namespace lockstep::train {

// Brings a worker's shards of one batch after another into the lanes.
//
// Some losses need something of the whole batch, such as its number of tokens or every sample's
// embedding. Then each shard first runs as far as that, the workers join the results in shard
// order, and the shards come a second time.
class ShardSource {
 public:
  // Who has the batch's other shards. Without a channel, nobody does.
  struct Peers {
    RankInfo rank_info;
    sync::ControlChannel* channel = nullptr;
  };

  ShardSource(const Setup& setup, Lanes& lanes, model::Mode mode)
      : setup_(setup), lanes_(lanes), mode_(mode) {}

  // For these shards of a batch, which are the loader's next. It prepares the lanes for them.
  absl::StatusOr<BatchShape> Begin(int64_t samples, ShardSet shards, data::Loader& loader,
                                   const Peers& peers, const std::stop_token& stop);
  // Brings the next shards into the first `lanes`.
  absl::Status Fill(int64_t lanes);

 private:
  // The same, but always from the loader.
  absl::Status Load(int64_t lanes);
  // Appends each shard's sums and rows.
  absl::Status RunWave(const BatchShape& batch, Range shards, std::vector<double>& found);
  absl::Status Join(const BatchShape& batch, const std::vector<std::vector<double>>& found,
                    bool in_turns);

  const Setup& setup_;
  Lanes& lanes_;
  const model::Mode mode_;

  data::Loader* loader_ = nullptr;
  std::stop_token stop_;
  // The places of the kept microbatches that the second pass has yet to take.
  Range second_pass_;

  int64_t version_ = -1;
  int64_t lane_bytes_ = 0;
  std::unique_ptr<ops::Buffer> results_;
  // By the batch, the wave's width, and whether it has the last shard.
  std::map<std::tuple<BatchShape, int64_t, bool>, std::unique_ptr<ops::Recording>> recordings_;
};

}  // namespace lockstep::train
