#include "train/state.h"

#include <utility>

#include <absl/strings/strip.h>

#include "job/averaging.h"
#include "job/sharing.h"
#include "sync/state_transfer.h"
#include "train/metrics/skips.h"

namespace lockstep::train {
namespace {

bool IsFresh(const Origin& origin) {
  return origin.kind == Origin::Kind::kSeed || origin.kind == Origin::Kind::kWeights;
}

absl::StatusOr<ops::Optimizer> NewOptimizer(const Setup& setup, const Lanes& lanes,
                                            std::optional<ops::OptimizerSlice> slice) {
  return ops::Optimizer::Create(
      lanes.backend(), {job::UpdateRuleOf(setup.spec), setup.program.segments()}, lanes.state(),
      setup.program.parameter_runs(), job::AveragingOf(setup.spec), std::move(slice));
}

}  // namespace

TrainState::TrainState(const Setup& setup, Lanes lanes, ops::Optimizer optimizer)
    : setup_(setup),
      lanes_(std::move(lanes)),
      optimizer_(std::move(optimizer)),
      chain_(setup, lanes_),
      steps_(setup.batch_schedule.first_step()) {}

absl::StatusOr<std::unique_ptr<TrainState>> TrainState::Create(
    const Setup& setup, ops::Backend& backend, Observer& observer, const Origin& origin,
    const std::string& build, std::optional<int64_t> memory_bytes) {
  ASSIGN_OR_RETURN(
      const JobWeights start,
      JobWeights::Open(setup.spec, setup.program, IsFresh(origin) ? origin.file : origin.base));
  ASSIGN_OR_RETURN(
      Lanes lanes,
      Lanes::Create(setup, backend, {start.base_types(), model::Mode::kTrain, memory_bytes}));
  // Until it has a rank, such a worker has a slice of nothing.
  const bool slices = job::SlicesOptimizer(setup.spec);
  ASSIGN_OR_RETURN(
      ops::Optimizer optimizer,
      NewOptimizer(setup, lanes,
                   slices ? std::optional(ops::OptimizerSlice{{{}, 1}, 0, false}) : std::nullopt));
  std::unique_ptr<TrainState> state(new TrainState(setup, std::move(lanes), std::move(optimizer)));
  state->has_moments_ = !slices;
  state->origin_ = origin;
  ASSIGN_OR_RETURN(state->tracker_, MetricsTracker::Create(setup, state->lanes_, observer));
  ASSIGN_OR_RETURN(state->data_,
                   At(data::SourceField(setup.spec.data()), data::Fingerprint::Of(setup.splits)));
  state->traits_ = {
      {"data", state->data_.text}, {"device", state->lanes_.fingerprint()}, {"build", build}};

  RETURN_IF_ERROR(IsFresh(origin) ? state->Start(start, observer) : state->Restore());
  RETURN_IF_ERROR(start.LoadBaseInto(state->lanes_.model_state()));
  RETURN_IF_ERROR(state->chain_.Reach(state->steps_));
  state->origin_steps_ = state->steps_;
  return state;
}

absl::Status TrainState::Start(const JobWeights& weights, Observer& observer) {
  ASSIGN_OR_RETURN(batches_tracked_, weights.LoadInto(lanes_.model_state()));
  if (!weights.note().empty()) observer.Note(weights.note());
  start_weights_sha256_ = StartDigest(origin_.file);
  provenance_.set_guarantee_lost(job::WhyNotReproducible(setup_.spec));
  provenance_.set_defaults_version(2);
  return PutMetrics({});
}

absl::Status TrainState::Restore() {
  // First, since it explains a mismatch better than the tensors would.
  ASSIGN_OR_RETURN(const v1::Manifest manifest, At("the checkpoint", PeekManifest(origin_.file)));
  ASSIGN_OR_RETURN(provenance_, ProvenanceAfter(manifest, setup_.spec, traits_));
  RETURN_IF_ERROR(CheckSameData(manifest, setup_.spec, data_));
  RETURN_IF_ERROR(CheckReaches(setup_.spec, setup_.batch_schedule, manifest.progress().steps()));
  ASSIGN_OR_RETURN(Checkpoint checkpoint, At("the checkpoint", Checkpoint::Open(origin_.file)));
  RETURN_IF_ERROR(At("the checkpoint", LoadWeights(checkpoint)));
  if (origin_.kind == Origin::Kind::kSubmittedCheckpoint) provenance_.set_resumed_from_step(steps_);
  start_weights_sha256_ = manifest.start_weights_sha256();
  RETURN_IF_ERROR(setup_.program.has_base() ? CheckSameBase(manifest, origin_.base)
                                            : absl::OkStatus());
  // The job's result is always its own evaluation, whose settings may have changed.
  tracker_->Restore(manifest.progress(),
                    steps_ == setup_.batch_schedule.steps() ? -1 : manifest.evaluated_at());
  for (const int64_t number : manifest.skipped_images()) AddSkippedImage(setup_, number);
  if (has_moments_) return LoadMoments(&checkpoint);
  unsliced_ = std::move(checkpoint);
  return absl::OkStatus();
}

absl::Status TrainState::LoadWeights(const Checkpoint& checkpoint) {
  steps_ = checkpoint.manifest.progress().steps();
  chain_.Restore(checkpoint.manifest);
  const model::StartingWeights weights(setup_.program, 0, checkpoint.weights);
  ASSIGN_OR_RETURN(model::BatchCounts counts, weights.LoadAll(lanes_.model_state().writer()));
  RETURN_IF_ERROR(PutMetrics(StepMetrics::In(setup_.program, checkpoint.manifest.progress())));
  ASSIGN_OR_RETURN(batches_tracked_, CountBatches(std::move(counts), -1));
  return absl::OkStatus();
}

// Without a checkpoint they are zeros.
absl::Status TrainState::LoadMoments(const Checkpoint* checkpoint) const {
  for (size_t row = 0; row < optimizer_.moments().size(); ++row) {
    const auto write = [&](const model::StateTensor& tensor, int64_t begin,
                           std::span<const float> values) {
      return optimizer_.WriteMoment(row, tensor.offset + begin, values);
    };
    if (checkpoint != nullptr) {
      RETURN_IF_ERROR(At("the checkpoint", checkpoint->LoadMoment(setup_.program, row, write)));
      continue;
    }
    for (const model::StateTensor& tensor : setup_.program.tensors()) {
      for (const Range piece : tensor.trained ? tensor.Pieces() : std::vector<Range>())
        RETURN_IF_ERROR(write(tensor, piece.begin, std::vector<float>(piece.size())));
    }
  }
  return absl::OkStatus();
}

absl::Status TrainState::TakeSlice(const RankInfo& rank_info) {
  if (has_moments_) return absl::OkStatus();
  std::optional<ops::OptimizerSlice> slice;
  if (rank_info.workers > 1)
    slice = {setup_.program.PartitionAmong(rank_info.workers), static_cast<int>(rank_info.rank),
             setup_.program.chains()};
  ASSIGN_OR_RETURN(optimizer_, NewOptimizer(setup_, lanes_, std::move(slice)));
  RETURN_IF_ERROR(unsliced_ ? LoadMoments(&*unsliced_) : absl::OkStatus());
  unsliced_.reset();
  has_moments_ = true;
  return absl::OkStatus();
}

absl::StatusOr<sync::ResumePoint> TrainState::Join(const RankInfo& rank_info,
                                                   sync::Exchange& exchange) {
  const model::Program& program = setup_.program;
  const sync::Replica replica = {
      &lanes_.backend(),
      lanes_.state(),
      program.segments(),
      &optimizer_,
      program.parameter_runs(),
      setup_.batch_schedule.first_step(),
      program.chains() ? std::optional(program.PartitionAmong(rank_info.workers)) : std::nullopt,
      &torn_};
  ASSIGN_OR_RETURN(const sync::ResumePoint resume_point, exchange.Join(replica, steps_));
  steps_ = resume_point.steps;
  RETURN_IF_ERROR(chain_.Share(steps_, rank_info, exchange));
  // Servers may have taken a step of which no worker has seen the result.
  RETURN_IF_ERROR(chain_.Reach(steps_));
  return resume_point;
}

absl::Status TrainState::CheckCanGoOn() const {
  return torn_ ? sync::TornState() : tracker_->CheckEvaluationsKnown(steps_);
}

absl::Status TrainState::SetRewindPoint(const Path& checkpoint) {
  // The mapping outlasts the file's name, and takes no memory.
  ASSIGN_OR_RETURN(origin_.file, FileBytes::Map(checkpoint));
  origin_.kind = Origin::Kind::kOwnCheckpoint;
  origin_steps_ = steps_;
  return absl::OkStatus();
}

absl::Status TrainState::Rewind() {
  if (!IsFresh(origin_)) {
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(origin_.file));
    RETURN_IF_ERROR(LoadWeights(checkpoint));
    return LoadMoments(&checkpoint);
  }
  ASSIGN_OR_RETURN(const JobWeights start,
                   JobWeights::Open(setup_.spec, setup_.program, origin_.file));
  ASSIGN_OR_RETURN(batches_tracked_, start.LoadInto(lanes_.model_state()));
  RETURN_IF_ERROR(PutMetrics({}));
  steps_ = origin_steps_;
  chain_.Restore({});
  RETURN_IF_ERROR(chain_.Reach(steps_));
  return LoadMoments(nullptr);
}

absl::Status TrainState::PutMetrics(StepMetrics metrics) const {
  const model::Program& program = setup_.program;
  ops::LossScaler scaler = metrics.ScalerOf(program);
  if (scaler.scale == 0) scaler.scale = static_cast<float>(setup_.spec.loss_scale().init_scale());
  metrics.SetScaler(program, program.precision().scales_loss ? scaler : ops::LossScaler());
  return lanes_.state().Write(lanes_.backend(), program.metrics_offset(), metrics.words);
}

absl::StatusOr<model::BatchCounts> TrainState::CountBatches(model::BatchCounts counts,
                                                            int64_t factor) const {
  ASSIGN_OR_RETURN(const StepMetrics metrics, tracker_->LatestMetrics());
  const int64_t updates = steps_ - setup_.batch_schedule.first_step() -
                          static_cast<int64_t>(metrics.ScalerOf(setup_.program).skipped_steps);
  for (const model::StateTensor& tensor : setup_.program.tensors()) {
    std::string_view module = tensor.name;
    if (tensor.frozen || !absl::ConsumeSuffix(&module, ".running_mean")) continue;
    counts[absl::StrCat(module, ".num_batches_tracked")] += factor * updates;
  }
  return counts;
}

absl::StatusOr<model::TensorSources> TrainState::FinalTensors() const {
  ASSIGN_OR_RETURN(const model::BatchCounts counts, CountBatches(batches_tracked_, 1));
  const auto read = [this, state = state_reader()](const model::StateTensor& tensor, int64_t begin,
                                                   std::span<float> to) {
    if (!tensor.trained || optimizer_.average() == nullptr) return state(tensor, begin, to);
    return optimizer_.ReadMoment(optimizer_.moments().size() - 1, tensor.offset + begin, to);
  };
  return SourcesOf(ExportedTensors(setup_.program, counts, read));
}

absl::Status TrainState::WriteWeights(const ByteSink& sink) const {
  ASSIGN_OR_RETURN(const model::TensorSources tensors, FinalTensors());
  const absl::Status status = model::WriteSafetensors(
      tensors, model::MetadataOf(setup_.program, start_weights_sha256_), sink);
  return absl::IsOutOfRange(status) ? At(absl::StrCat("after step ", steps_), status) : status;
}

absl::StatusOr<CheckpointContents> TrainState::Contents(bool with_hashes) const {
  CheckpointContents contents = {.weights = state_reader(), .moments = moment_readers()};
  ASSIGN_OR_RETURN(contents.counts, CountBatches(batches_tracked_, 1));
  ASSIGN_OR_RETURN(const StepMetrics metrics, tracker_->LatestMetrics());
  v1::Manifest& manifest = contents.manifest;
  *manifest.mutable_spec() = setup_.spec;
  v1::Progress& progress = *manifest.mutable_progress() = tracker_->progress();
  progress.set_steps(steps_);
  metrics.PutInto(setup_.program, progress);
  progress.clear_step_times();
  progress.clear_gradient_norm();
  progress.clear_planned_bytes();
  progress.clear_classes();
  manifest.set_evaluated_at(tracker_->evaluated_at());
  manifest.mutable_traits()->insert(traits_.begin(), traits_.end());
  *manifest.mutable_provenance() = provenance_;
  manifest.set_start_weights_sha256(start_weights_sha256_);
  manifest.set_written_at(UnixSeconds());
  *manifest.mutable_inputs() = setup_.DescribeInputs();
  for (const int64_t number : SkippedImages(setup_)) manifest.add_skipped_images(number);
  RETURN_IF_ERROR(with_hashes ? chain_.Save(steps_, manifest) : absl::OkStatus());
  return contents;
}

absl::Status TrainState::WriteCheckpoint(const Path& file) {
  RETURN_IF_ERROR(TakeSlice({}));
  ASSIGN_OR_RETURN(const CheckpointContents contents, Contents(/*with_hashes=*/true));
  return train::WriteCheckpoint(setup_.program, contents, file);
}

}  // namespace lockstep::train
