#include "server/slice.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "ops/optim/norm.h"

namespace lockstep::server {
namespace {

struct Sums {
  int64_t shards;
  std::vector<ops::PartialSum> nodes;
  std::vector<ops::Address> buffers;
};

absl::StatusOr<Sums> Collect(std::span<const GradientPush* const> pushes) {
  Sums sums = {pushes[0]->shards};
  int64_t covered = 0;
  for (const GradientPush* pushed : pushes) {
    if (pushed->shards != sums.shards || pushed->shard_range.begin != covered) break;
    covered = pushed->shard_range.end;
    size_t index = 0;
    for (const Range node : ops::Subtrees(sums.shards, pushed->shard_range)) {
      sums.nodes.push_back({node, static_cast<int>(sums.buffers.size())});
      sums.buffers.push_back(pushed->sums[index++]->address());
    }
  }
  if (covered == sums.shards) return sums;
  return BadInput("the pushes do not cover each shard of the step once");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Slice>> Slice::Create(
    ops::Backend& backend, const ops::Update& update, const v1::Load& start, bool keeps_previous,
    std::optional<ops::MovingAverage::Settings> averaging) {
  const int64_t bytes = update.segments.size() * 4;
  // At most: the state, its moments, and at least one worker's sum.
  const int64_t needed = (2 + int64_t{keeps_previous} + int64_t{averaging.has_value()}) * bytes +
                         ops::MomentBytes(update);
  if (needed > backend.available_bytes()) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a parameter server lacks the ", FormatBytes(needed), " for its slice; use more servers"));
  }
  std::vector<ops::ParameterRun> runs;
  for (const v1::ParameterRun& run : start.runs()) {
    const bool last = std::ssize(runs) + 1 == start.runs_size();
    if (run.end() <= (runs.empty() ? 0 : runs.back().end) ||
        run.end() > update.segments.parameters ||
        last != (run.end() == update.segments.parameters)) {
      return BadInput("the runs do not cover the slice's weights in order");
    }
    const int64_t size = run.end() - (runs.empty() ? 0 : runs.back().end);
    if (run.rows() != 0 && (update.rule.kind != ops::OptimizerKind::kMuon || run.rows() < 0 ||
                            run.columns() < 1 || run.columns() > size / run.rows())) {
      return BadInput("a run has no room for its matrix");
    }
    runs.push_back({run.end(), run.rate_factor(), run.weight_decay(), {run.rows(), run.columns()}});
  }
  std::unique_ptr<Slice> slice(new Slice());
  slice->backend_ = &backend;
  slice->segments_ = update.segments;
  slice->layout_ = ops::StateLayout(update);
  slice->keeps_previous_ = keeps_previous;
  slice->first_step_ = start.first_step();
  slice->complete_ = start.steps();
  slice->updates_ = start.updates();
  ASSIGN_OR_RETURN(slice->state_, backend.Allocate(slice->layout_.bytes()));
  ASSIGN_OR_RETURN(slice->optimizer_,
                   ops::Optimizer::Create(backend, update, slice->state(), runs, averaging));
  ASSIGN_OR_RETURN(slice->adder_, ops::TreeAdder::Create(backend, update.segments.size()));
  return slice;
}

std::optional<ops::FlatBuffer> Slice::previous_state() const {
  if (previous_.empty()) return std::nullopt;
  return ops::FlatBuffer{ops::Address(const_cast<std::byte*>(previous_.data())), layout_};
}

std::span<const std::byte> Slice::squares() const {
  const size_t blocks = CeilDiv(segments_.parameters, ops::kNormBlock);
  return {optimizer_->squares().As<std::byte>(), blocks * 4};
}

double Slice::SquaredNorm() const {
  const auto part = [&](size_t i) {
    return i < parts_.size() ? std::span(parts_[i].As<const float>(), segments_.parameters)
                             : std::span<const float>();
  };
  return ops::SquaredNorm(part(0), part(1));
}

v1::SliceVersion Slice::version() const {
  v1::SliceVersion version;
  version.set_complete(complete_);
  version.set_reached(beyond_.empty() ? complete_ : *beyond_.rbegin() + 1);
  version.set_count(complete_ + std::ssize(beyond_));
  return version;
}

absl::Status Slice::Run(ops::Program program) const {
  ASSIGN_OR_RETURN(const auto recording, backend_->Record(std::move(program)));
  return recording->Replay();
}

absl::Status Slice::AddUp(std::span<const GradientPush* const> pushes) {
  ASSIGN_OR_RETURN(const Sums sums, Collect(pushes));
  ops::Program program;
  parts_ = {optimizer_->AppendSquares(sums.shards, sums.nodes, sums.buffers, program)};
  return Run(std::move(program));
}

absl::Status Slice::Step(const v1::Push& push, std::span<const GradientPush* const> pushes,
                         const ops::GradientScaling& scaling) {
  ASSIGN_OR_RETURN(Sums sums, Collect(pushes));
  ops::Program program;
  adder_->Append(sums.shards, sums.nodes, sums.buffers, 2, program);
  RETURN_IF_ERROR(Run(std::move(program)));
  parts_.clear();
  for (const ops::PartialSum& node : sums.nodes) parts_.push_back(sums.buffers[node.buffer]);
  return StepWithSum(push, scaling);
}

absl::Status Slice::StepWithSum(const v1::Push& push, const ops::GradientScaling& scaling) {
  const auto* bytes = state_->address().As<const std::byte>();
  if (keeps_previous_) previous_.assign(bytes, bytes + layout_.bytes());
  if (optimizer_->rule().growth_interval != 0 && segments_.metrics >= ops::kLossScalerWords) {
    // The sum's metrics replace the state's.
    *(parts_[0] + (segments_.size() - ops::kLossScalerWords) * 4).As<ops::LossScaler>() =
        scaling.next;
  }
  ops::Program program;
  optimizer_->AppendUpdate(parts_, program);
  RETURN_IF_ERROR(optimizer_->PrepareAfter(scaling, push.learning_rate(), updates_,
                                           std::max<int64_t>(0, version().count() - first_step_)));
  if (!scaling.skip) ++updates_;
  RETURN_IF_ERROR(Run(std::move(program)));
  beyond_.insert(push.step());
  while (beyond_.erase(complete_) > 0) ++complete_;
  return absl::OkStatus();
}

}  // namespace lockstep::server
