// How a TrainLoop's state comes from files, and goes to them.

#include <utility>

#include <absl/strings/strip.h>

#include "base/sha256.h"
#include "job/averaging.h"
#include "job/sharing.h"
#include "train/execute/needs.h"
#include "train/loop.h"
#include "train/metrics/skips.h"

namespace lockstep::train {
namespace {

// Below this, one worker writes a checkpoint sooner than several can agree on theirs.
constexpr int64_t kPartsFromBytes = 256 << 20;

bool IsFresh(const Origin& origin) {
  return origin.kind == Origin::Kind::kSeed || origin.kind == Origin::Kind::kWeights;
}

absl::Status CannotSave(int64_t steps, const absl::Status& cause) {
  return At(absl::StrCat("cannot save step ", steps, " on the worker"), cause);
}

}  // namespace

absl::StatusOr<ops::Optimizer> TrainLoop::NewOptimizer(const Setup& setup, const Lanes& lanes,
                                                       std::optional<ops::OptimizerSlice> slice) {
  return ops::Optimizer::Create(
      lanes.backend(), {job::UpdateRuleOf(setup.spec), setup.program.segments()}, lanes.state(),
      setup.program.parameter_runs(), job::AveragingOf(setup.spec), std::move(slice));
}

absl::StatusOr<std::unique_ptr<TrainLoop>> TrainLoop::Create(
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
  std::unique_ptr<TrainLoop> loop(
      new TrainLoop(setup, observer, std::move(lanes), std::move(optimizer)));
  loop->has_moments_ = !slices;
  loop->origin_ = origin;
  ASSIGN_OR_RETURN(loop->tracker_, MetricsTracker::Create(setup, loop->lanes_, observer));
  ASSIGN_OR_RETURN(loop->data_,
                   At(data::SourceField(setup.spec.data()), data::Fingerprint::Of(setup.splits)));
  loop->traits_ = {
      {"data", loop->data_.text}, {"device", loop->lanes_.fingerprint()}, {"build", build}};

  RETURN_IF_ERROR(IsFresh(origin) ? loop->Start(start) : loop->Restore());
  RETURN_IF_ERROR(start.LoadBaseInto(loop->lanes_.model_state()));
  RETURN_IF_ERROR(loop->chain_.Reach(loop->steps_));
  loop->origin_steps_ = loop->steps_;
  return loop;
}

absl::Status TrainLoop::Start(const JobWeights& weights) {
  ASSIGN_OR_RETURN(batches_tracked_, weights.LoadInto(lanes_.model_state()));
  if (!weights.note().empty()) observer_.Note(weights.note());
  start_weights_sha256_ = StartDigest(origin_.file);
  provenance_.set_guarantee_lost(job::WhyNotReproducible(setup_.spec));
  provenance_.set_defaults_version(2);
  return PutMetrics({});
}

absl::Status TrainLoop::Restore() {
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

absl::Status TrainLoop::LoadWeights(const Checkpoint& checkpoint) {
  steps_ = checkpoint.manifest.progress().steps();
  chain_.Restore(checkpoint.manifest);
  const model::StartingWeights weights(setup_.program, 0, checkpoint.weights);
  ASSIGN_OR_RETURN(model::BatchCounts counts, weights.LoadAll(lanes_.model_state().writer()));
  RETURN_IF_ERROR(PutMetrics(StepMetrics::In(setup_.program, checkpoint.manifest.progress())));
  ASSIGN_OR_RETURN(batches_tracked_, CountBatches(std::move(counts), -1));
  return absl::OkStatus();
}

// Without a checkpoint they are zeros.
absl::Status TrainLoop::LoadMoments(const Checkpoint* checkpoint) const {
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

absl::Status TrainLoop::TakeSlice(const RankInfo& rank_info) {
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

absl::Status TrainLoop::Rewind() {
  alone_ = false;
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

absl::Status TrainLoop::PutMetrics(StepMetrics metrics) const {
  const model::Program& program = setup_.program;
  ops::LossScaler scaler = metrics.ScalerOf(program);
  if (scaler.scale == 0) scaler.scale = static_cast<float>(setup_.spec.loss_scale().init_scale());
  metrics.SetScaler(program, program.precision().scales_loss ? scaler : ops::LossScaler());
  return lanes_.state().Write(lanes_.backend(), program.metrics_offset(), metrics.words);
}

absl::StatusOr<model::BatchCounts> TrainLoop::CountBatches(model::BatchCounts counts,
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

absl::StatusOr<model::TensorSources> TrainLoop::FinalTensors() const {
  ASSIGN_OR_RETURN(const model::BatchCounts counts, CountBatches(batches_tracked_, 1));
  const auto read = [this, state = state_reader()](const model::StateTensor& tensor, int64_t begin,
                                                   std::span<float> to) {
    if (!tensor.trained || optimizer_.average() == nullptr) return state(tensor, begin, to);
    return optimizer_.ReadMoment(optimizer_.moments().size() - 1, tensor.offset + begin, to);
  };
  return SourcesOf(ExportedTensors(setup_.program, counts, read));
}

absl::Status TrainLoop::WriteWeights(const ByteSink& sink) const {
  ASSIGN_OR_RETURN(const model::TensorSources tensors, FinalTensors());
  const absl::Status status = model::WriteSafetensors(
      tensors, model::MetadataOf(setup_.program, start_weights_sha256_), sink);
  return absl::IsOutOfRange(status) ? At(absl::StrCat("after step ", steps_), status) : status;
}

absl::StatusOr<CheckpointContents> TrainLoop::Contents(bool with_hashes) const {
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

absl::Status TrainLoop::WriteCheckpoint(const Path& file) {
  RETURN_IF_ERROR(TakeSlice({}));
  ASSIGN_OR_RETURN(const CheckpointContents contents, Contents(/*with_hashes=*/true));
  return train::WriteCheckpoint(setup_.program, contents, file);
}

absl::StatusOr<v1::Checkpoint> TrainLoop::WriteWhole(bool only_as_best) {
  ASSIGN_OR_RETURN(CheckpointContents contents, Contents(/*with_hashes=*/true));
  contents.manifest.set_only_as_best(only_as_best);
  v1::Checkpoint listing = ListingOf(contents.manifest);
  listing.set_sha256(UnguessableId());
  const Path file = observer_.checkpoint_folder() / listing.sha256();
  RETURN_IF_ERROR(train::WriteCheckpoint(setup_.program, contents, file));
  // The mapping outlasts the file's name, and takes no memory.
  ASSIGN_OR_RETURN(origin_.file, FileBytes::Map(file));
  origin_.kind = Origin::Kind::kOwnCheckpoint;
  origin_steps_ = steps_;
  return listing;
}

void TrainLoop::Save(bool only_as_best) {
  const absl::StatusOr<v1::Checkpoint> listing = WriteWhole(only_as_best);
  observer_.OnCheckpoint(listing.ok() ? listing : CannotSave(steps_, listing.status()));
}

absl::Status TrainLoop::Mark() {
  ASSIGN_OR_RETURN(const v1::Checkpoint listing, WriteWhole(false));
  RemoveFile(observer_.checkpoint_folder() / listing.sha256());
  return absl::OkStatus();
}

bool TrainLoop::SavesInParts(const Generation& generation) const {
  return generation.exchange != nullptr && !generation.exchange->has_servers() &&
         (optimizer_.slice() != nullptr ||
          FileSizesOf(setup_.spec, setup_.program).checkpoint >= kPartsFromBytes);
}

absl::Status TrainLoop::SavePart(const Generation& generation, bool only_as_best) {
  ASSIGN_OR_RETURN(CheckpointContents contents, Contents(generation.rank_info.rank == 0));
  contents.manifest.set_only_as_best(only_as_best);
  ASSIGN_OR_RETURN(const WrittenPart part,
                   WriteCheckpointPart(setup_.program, contents, generation.rank_info,
                                       *generation.exchange, observer_.checkpoint_folder()));
  if (part.listing) observer_.OnCheckpoint(*part.listing);
  if (!part.status.ok()) observer_.OnCheckpoint(CannotSave(steps_, part.status));
  return absl::OkStatus();
}

}  // namespace lockstep::train
