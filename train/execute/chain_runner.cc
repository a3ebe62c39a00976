#include "train/execute/chain_runner.h"

#include <utility>

#include "ops/defs/elementwise.h"

namespace lockstep::train {

ChainRunner::ChainRunner(const Setup& setup, Lanes& lanes, const ops::Optimizer& optimizer)
    : setup_(setup), lanes_(lanes), optimizer_(optimizer) {
  for (const std::vector<Range>& ranges : setup.program.ResultGroups()) {
    Group& group = idle_.emplace_back();
    for (const Range floats : ranges) group.parts.push_back({floats});
  }
}

absl::Status ChainRunner::SetPeers(const RankInfo& rank_info, sync::Exchange* exchange) {
  rank_info_ = rank_info;
  exchange_ = exchange;
  groups_.clear();
  update_.reset();
  sum_.reset();
  if (exchange != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(sum_, lanes_.backend().Allocate(4 * setup_.program.segments().size()));
  const ops::Address sum = sum_->address();
  ops::Program update;
  optimizer_.Append(1, {{{0, 1}, 0}}, {&sum, 1}, update);
  ASSIGN_OR_RETURN(update_, lanes_.backend().Record(std::move(update)));
  return absl::OkStatus();
}

absl::Status ChainRunner::RecordAdditions(Group& group) {
  ops::Backend& backend = lanes_.backend();
  ops::Branch starts;
  ops::Branch additions;
  for (const auto [floats, values] : group.parts) {
    auto& [copy, add] = kernels_[floats.size()];
    if (!add) {
      const ops::TensorType type = {{floats.size()}};
      ASSIGN_OR_RETURN(copy,
                       ops::CompileWithoutWorkspace(backend, ops::Cast{ops::DType::kF32}, {type}));
      ASSIGN_OR_RETURN(add, ops::CompileWithoutWorkspace(backend, ops::Add{}, {type, type}));
    }
    const ops::Address sum = sum_->address() + 4 * floats.begin;
    starts.push_back({copy.get(), {{values}, {sum}}});
    additions.push_back({add.get(), {{sum, values}, {sum}}});
  }
  ASSIGN_OR_RETURN(group.start, backend.Record({{std::move(starts)}}));
  ASSIGN_OR_RETURN(group.add, backend.Record({{std::move(additions)}}));
  return absl::OkStatus();
}

absl::StatusOr<const std::vector<ChainRunner::Group>*> ChainRunner::GroupsOf(
    const Lanes::Compiled& compiled) {
  if (std::exchange(version_, lanes_.version()) != lanes_.version()) groups_.clear();
  if (groups_.contains(&compiled)) return &groups_.at(&compiled);
  const graph::Memories memories = lanes_.MemoriesOf(0);
  const ops::Branch branch = compiled.plan.Bind(memories);
  auto handed = compiled.plan.handed_results().begin();
  auto next = branch.begin();
  std::vector<Group> groups;
  for (const Group& idle : idle_) {
    Group& group = groups.emplace_back();
    if (const auto end = branch.begin() + handed->launches; next < end) {
      ASSIGN_OR_RETURN(group.compute, lanes_.backend().Record({{ops::Branch(next, end)}}));
      next = end;
    }
    for (const sync::GradientPart& part : idle.parts)
      group.parts.push_back({part.floats, memories.At((handed++)->place)});
    RETURN_IF_ERROR(sum_ ? RecordAdditions(group) : absl::OkStatus());
  }
  return &(groups_[&compiled] = std::move(groups));
}

absl::Status ChainRunner::ForEachGroup(const Lanes::Compiled& plan,
                                       absl::FunctionRef<absl::Status(Parts)> visit) {
  ASSIGN_OR_RETURN(const std::vector<Group>* groups, GroupsOf(plan));
  for (const Group& group : *groups) {
    RETURN_IF_ERROR(group.compute ? group.compute->Replay() : absl::OkStatus());
    RETURN_IF_ERROR(visit(group.parts));
  }
  return absl::OkStatus();
}

absl::Status ChainRunner::Step(const BatchShape& batch, ShardSource& source,
                               const std::stop_token& stop) {
  const int64_t shards = CeilDiv(batch.samples, setup_.batch_schedule.shard_size());
  for (int64_t index = 0; index * rank_info_.workers < shards; ++index) {
    const Range round = Piece(shards, rank_info_.workers, index);
    const std::vector<Group>* groups = &idle_;
    if (rank_info_.rank < round.size()) {
      ASSIGN_OR_RETURN(groups, GroupsOf(lanes_.PlanOf(model::Mode::kTrain, batch,
                                                      round.begin + rank_info_.rank)));
      RETURN_IF_ERROR(source.Fill(1));
    }
    for (const Group& group : *groups) {
      if (stop.stop_requested()) return absl::AbortedError("the generation is over");
      RETURN_IF_ERROR(group.compute ? group.compute->ReplayOrTrace() : absl::OkStatus());
      RETURN_IF_ERROR(exchange_ != nullptr
                          ? exchange_->AddToChain(group.parts, round)
                          : (index == 0 ? group.start : group.add)->ReplayOrTrace());
    }
  }
  return exchange_ != nullptr ? exchange_->Finish() : update_->ReplayOrTrace();
}

}  // namespace lockstep::train
