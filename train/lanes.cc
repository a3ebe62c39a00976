#include "train/lanes.h"

#include <algorithm>
#include <bit>

#include "base/process.h"
#include "base/text.h"
#include "job/recipe.h"
#include "model/passes.h"
#include "train/needs.h"

namespace lockstep::train {

absl::StatusOr<model::Graph> Lanes::GraphOf(const Setup& setup, model::Mode mode,
                                            int64_t samples) const {
  ASSIGN_OR_RETURN(model::Graph graph, setup.model.BuildGraph(mode, samples));
  // A GPU spends much of a step on these operators, and a CPU very little.
  if (backend_->reads_host_memory()) model::RecomputeForBackward(graph);
  return graph;
}

absl::Status Lanes::CompilePlans(const Setup& setup, model::Mode purpose) {
  using enum model::Mode;
  const job::Timetable& table = setup.timetable;
  for (const auto& [mode, batch] : {std::pair{kTrain, table.Batch(0)},
                                    {kTrain, table.SmallestBatch()},
                                    {kEvaluate, table.EvalBatch(0)},
                                    {kEvaluate, table.EvalBatch(table.eval_batches() - 1)}}) {
    for (const int64_t samples :
         {std::min(batch.size(), table.shard_size()), batch.size() % table.shard_size()}) {
      if (samples == 0 || plans_.contains({mode, samples}) || (mode == kTrain && purpose != kTrain))
        continue;
      ASSIGN_OR_RETURN(const model::Graph graph, GraphOf(setup, mode, samples));
      ASSIGN_OR_RETURN(model::Plan plan, model::Plan::Compile(graph, *backend_));
      plans_.emplace(std::pair{mode, samples}, std::move(plan));
      largest_shard_ = std::max(largest_shard_, samples);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Lanes> Lanes::Create(const Setup& setup, ops::Backend& backend,
                                    model::Mode purpose) {
  Lanes lanes;
  lanes.backend_ = &backend;
  RETURN_IF_ERROR(lanes.CompilePlans(setup, purpose));
  int64_t arena_bytes = 0;
  for (const auto& [key, plan] : lanes.plans_)
    arena_bytes = std::max(arena_bytes, plan.arena_bytes());
  const ops::PacketLayout packet = setup.model.Packet(purpose, lanes.largest_shard_);
  lanes.packet_bytes_ = RoundUp(packet.bytes(), ops::kAlignment);
  lanes.lane_bytes_ = lanes.packet_bytes_ + arena_bytes;

  const job::Timetable& table = setup.timetable;
  // Any worker may be left with every shard.
  const int64_t hand = CeilDiv(table.Batch(0).size(), table.shard_size());
  lanes.state_layout_ = setup.model.state_layout();
  const int64_t state_bytes = lanes.state_layout_.bytes();
  const bool trains = purpose == model::Mode::kTrain;
  const int64_t sum_bytes = trains ? setup.model.segments().size() * 4 : 0;
  const int64_t moment_bytes =
      trains ? ops::MomentBytes({job::UpdateRuleOf(setup.spec), setup.model.segments()}) : 0;
  const auto needed = [&](int64_t count) {
    // Beside each lane's sum, one may be waiting for its sibling on each level of the tree.
    const int64_t sums = std::min<int64_t>(hand, count + std::bit_width<uint64_t>(hand));
    return count * lanes.lane_bytes_ + state_bytes + moment_bytes + sums * sum_bytes;
  };
  const int64_t loaders = LoaderBytes(setup.spec, packet);
  const int64_t on_host = backend.reads_host_memory() ? backend.available_bytes() : TotalMemory();
  if (const int threads = setup.spec.data().threads(); threads > 1 && loaders > on_host / 2) {
    return BadInput("data.threads: ", threads, " would take ", FormatBytes(loaders),
                    " for their shards, which is over half of the ", FormatBytes(on_host),
                    " of memory here");
  }
  const int64_t available = backend.available_bytes() -
                            (backend.reads_host_memory() ? std::min(loaders, on_host / 2) : 0);
  const int64_t useful = std::max(hand, CeilDiv(table.EvalBatch(0).size(), table.shard_size()));
  lanes.count_ = std::min<int64_t>(backend.parallel_branches(), useful);
  while (lanes.count_ > 1 && needed(lanes.count_) > available / 4 * 3) --lanes.count_;
  if (needed(1) > available) {
    const int64_t spare = available - (needed(1) - lanes.lane_bytes_);
    const int64_t fits = spare / CeilDiv(lanes.lane_bytes_, lanes.largest_shard_);
    return absl::ResourceExhaustedError(
        absl::StrCat("the job needs ", FormatBytes(needed(1)), " of memory, but the device has ",
                     FormatBytes(available), " free",
                     fits < 1 ? ""
                              : absl::StrCat("; a shard_size of ", std::bit_floor<uint64_t>(fits),
                                             " should fit, though it changes the result")));
  }

  ASSIGN_OR_RETURN(lanes.state_, backend.Allocate(state_bytes));
  ASSIGN_OR_RETURN(lanes.memory_, backend.Allocate(lanes.count_ * lanes.lane_bytes_));
  return lanes;
}

ops::Branch Lanes::Bind(model::Mode mode, int64_t samples, int64_t lane,
                        ops::Address result) const {
  return plans_.at({mode, samples})
      .Bind({.arena = Packet(lane) + packet_bytes_,
             .state = state().start,
             .packet = Packet(lane),
             .result = result});
}

absl::Status Lanes::Fill(data::Loader& loader, int64_t lanes) const {
  for (int64_t lane = 0; lane < lanes; ++lane) {
    ASSIGN_OR_RETURN(const std::span<const std::byte> packet, loader.Next());
    RETURN_IF_ERROR(Upload(packet, lane));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::train
