#include "train/loop.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "base/sha256.h"
#include "job/recipe.h"
#include "train/skips.h"

namespace lockstep::train {
namespace {

void CountBatches(const model::Model& model, int64_t steps,
                  std::map<std::string, int64_t>& counts) {
  for (const model::StateTensor& tensor : model.tensors()) {
    std::string_view module = tensor.name;
    if (tensor.frozen || !absl::ConsumeSuffix(&module, ".running_mean")) continue;
    counts[absl::StrCat(module, ".num_batches_tracked")] += steps;
  }
}

}  // namespace

Training::Training(const Setup& setup, Observer& observer, Lanes lanes, ops::Optimizer optimizer)
    : setup_(setup),
      observer_(observer),
      lanes_(std::move(lanes)),
      optimizer_(std::move(optimizer)),
      stepper_(setup, lanes_, optimizer_),
      evaluator_(setup, lanes_),
      steps_(setup.timetable.first_step()) {}

absl::StatusOr<std::unique_ptr<Training>> Training::Create(const Setup& setup,
                                                           ops::Backend& backend,
                                                           Observer& observer, const Origin& origin,
                                                           const std::string& build) {
  ASSIGN_OR_RETURN(Lanes lanes, Lanes::Create(setup, backend));
  const ops::Update update = {job::UpdateRuleOf(setup.spec.optimizer()), setup.model.segments()};
  ASSIGN_OR_RETURN(auto optimizer, ops::Optimizer::Create(backend, update, lanes.state(),
                                                          setup.model.parameter_runs()));
  std::unique_ptr<Training> training(
      new Training(setup, observer, std::move(lanes), std::move(optimizer)));
  ASSIGN_OR_RETURN(training->books_, Bookkeeper::Create(setup, training->lanes_, observer));
  ASSIGN_OR_RETURN(const std::string data, data::Fingerprint(setup.splits));
  training->traits_ = {{"data", data}, {"device", backend.fingerprint()}, {"build", build}};

  const bool fresh = origin.kind == Origin::Kind::kSeed || origin.kind == Origin::Kind::kWeights;
  RETURN_IF_ERROR(fresh ? training->Start(origin) : training->Restore(origin));
  return training;
}

absl::Status Training::Start(const Origin& origin) {
  model::Weights weights;
  if (origin.kind == Origin::Kind::kSeed) {
    weights = model::Weights::Initial(setup_.model, setup_.spec.seed());
  } else {
    std::string note;
    ASSIGN_OR_RETURN(weights, ImportWeights(setup_.spec, setup_.model, origin.file, note));
    if (!note.empty()) observer_.Note(note);
    start_weights_sha256_ = Sha256().Add(origin.file).Finish();
  }
  provenance_.set_guarantee_lost(job::WhyNotReproducible(setup_.spec));
  batches_tracked_ = weights.batches_tracked;
  return lanes_.backend().Upload(ops::BytesOf(weights.state), lanes_.state());
}

absl::Status Training::Restore(const Origin& origin) {
  // First, since it explains a mismatch better than the tensors would.
  ASSIGN_OR_RETURN(const v1::Manifest manifest, At("the checkpoint", PeekManifest(origin.file)));
  ASSIGN_OR_RETURN(provenance_, ProvenanceAfter(manifest, setup_.spec, traits_));
  steps_ = manifest.progress().steps();
  RETURN_IF_ERROR(setup_.CheckReaches(steps_));
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   At("the checkpoint", Checkpoint::Decode(setup_.model, origin.file)));
  if (origin.kind == Origin::Kind::kSubmittedCheckpoint) provenance_.set_resumed_from_step(steps_);
  start_weights_sha256_ = manifest.start_weights_sha256();
  batches_tracked_ = checkpoint.weights.batches_tracked;
  CountBatches(setup_.model, setup_.timetable.first_step() - steps_, batches_tracked_);
  // The job's result is always its own evaluation, whose settings may have changed.
  books_->Restore(manifest.progress(),
                  steps_ == setup_.timetable.steps() ? -1 : manifest.evaluated_at());

  std::vector<float>& state = checkpoint.weights.state;
  const ops::StepFigures figures = FiguresIn(manifest.progress());
  std::memcpy(&state[setup_.model.figures_offset()], &figures, sizeof figures);
  for (const int64_t number : manifest.skipped_images()) AddSkippedImage(setup_, number);
  for (size_t i = 0; i < checkpoint.moments.size(); ++i) {
    RETURN_IF_ERROR(
        lanes_.backend().Upload(ops::BytesOf(checkpoint.moments[i]), optimizer_.moments()[i]));
  }
  return lanes_.backend().Upload(ops::BytesOf(state), lanes_.state());
}

absl::StatusOr<model::Weights> Training::DownloadWeights() const {
  model::Weights weights = {std::vector<float>(setup_.model.state_floats()), batches_tracked_};
  RETURN_IF_ERROR(lanes_.backend().Download(lanes_.state(), ops::WritableBytesOf(weights.state)));
  CountBatches(setup_.model, steps_ - setup_.timetable.first_step(), weights.batches_tracked);
  return weights;
}

absl::StatusOr<std::string> Training::ExportWeights() const {
  ASSIGN_OR_RETURN(const model::Weights weights, DownloadWeights());
  return At(absl::StrCat("after step ", steps_), weights.Export(setup_.model));
}

absl::StatusOr<Checkpoint> Training::Snapshot() const {
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(checkpoint.weights, DownloadWeights());
  for (const ops::Address moment : optimizer_.moments()) {
    auto& values = checkpoint.moments.emplace_back(setup_.model.segments().parameters);
    RETURN_IF_ERROR(lanes_.backend().Download(moment, ops::WritableBytesOf(values)));
  }
  v1::Manifest& manifest = checkpoint.manifest;
  *manifest.mutable_spec() = setup_.spec;
  *manifest.mutable_progress() = books_->progress();
  manifest.mutable_progress()->set_steps(steps_);
  manifest.set_evaluated_at(books_->evaluated_at());
  manifest.mutable_traits()->insert(traits_.begin(), traits_.end());
  *manifest.mutable_provenance() = provenance_;
  manifest.set_start_weights_sha256(start_weights_sha256_);
  manifest.set_written_at(UnixSeconds());
  *manifest.mutable_inputs() = setup_.DescribeInputs();
  for (const int64_t number : SkippedImages(setup_)) manifest.add_skipped_images(number);
  return checkpoint;
}

absl::Status Training::Run(const Generation& generation) {
  const absl::Status status = Proceed(generation);
  // A loss that is not finite matters more than whatever came after it.
  RETURN_IF_ERROR(books_->Flush());
  return status;
}

absl::Status Training::Proceed(const Generation& generation) {
  const job::Timetable& table = setup_.timetable;
  sync::Standing standing = {steps_, steps_};
  if (generation.exchange != nullptr) {
    const sync::Replica replica = {&lanes_.backend(),
                                   lanes_.state(),
                                   setup_.model.segments(),
                                   &optimizer_,
                                   setup_.model.parameter_runs(),
                                   table.first_step()};
    ASSIGN_OR_RETURN(standing, generation.exchange->Join(replica, steps_));
    steps_ = standing.steps;
  }
  RETURN_IF_ERROR(books_->Open(steps_, generation.seat, generation.exchange));
  Pacer pacer(setup_, generation.seat);
  RETURN_IF_ERROR(TakeSeat(generation, pacer));
  if (steps_ < standing.reached) {
    RETURN_IF_ERROR(TakeSteps(generation, standing.reached));
  }

  while (true) {
    RETURN_IF_ERROR(EvaluateIfDue(generation));
    RETURN_IF_ERROR(SaveIfDue(generation));
    ASSIGN_OR_RETURN(const bool dealt_again,
                     pacer.Confer(generation.exchange, stepper_.shard_seconds()));
    if (generation.only_save || steps_ == table.steps()) return absl::OkStatus();
    if (books_->OutOfPatience()) {
      observer_.Note(absl::StrCat("stopping early: no improvement since step ",
                                  books_->progress().improved_at()));
      return absl::OkStatus();
    }
    if (dealt_again) {
      RETURN_IF_ERROR(TakeSeat(generation, pacer));
      observer_.Note("by their speeds, the workers now carry " +
                     absl::StrJoin(books_->progress().shards_by_worker(), " + ") + " shards");
    }
    const Range stretch = {steps_, std::min(steps_ + pacer.stretch(), table.NextHalt(steps_))};
    const Instant start = Now();
    RETURN_IF_ERROR(TakeSteps(generation, stretch.end));
    pacer.AfterStretch(stretch.size(), Now() - start);
  }
}

absl::Status Training::TakeSeat(const Generation& generation, const Pacer& pacer) {
  if (generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr) {
    books_->ShowDeal({});
    return stepper_.TakeSeat(Seat(), generation.exchange);
  }
  books_->ShowDeal(pacer.hands());
  RETURN_IF_ERROR(stepper_.TakeSeat(pacer.seat(), generation.exchange));
  stepper_.Expect({steps_, setup_.timetable.steps()});
  return absl::OkStatus();
}

absl::Status Training::TakeSteps(const Generation& generation, int64_t end) {
  if (generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr) {
    RETURN_IF_ERROR(TakeClaimedSteps(generation, end));
  }
  while (steps_ < end) {
    RETURN_IF_ERROR(stepper_.Step(steps_, generation.stop));
    RETURN_IF_ERROR(books_->AfterSteps(++steps_, stepper_.TakeDataWait()));
  }
  return books_->Flush();
}

absl::Status Training::TakeClaimedSteps(const Generation& generation, int64_t end) {
  sync::Dispatcher& dispatcher = *generation.exchange->dispatcher();
  const auto claim = [&] {
    absl::StatusOr<int64_t> step = dispatcher.Claim({steps_, end});
    if (step.ok() && *step < end) stepper_.Expect({*step, *step + 1});
    return step;
  };
  const auto refresh = [&](int64_t at_least) -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t taken, dispatcher.Refresh(at_least));
    return books_->AfterSteps(taken, stepper_.TakeDataWait());
  };
  const v1::SyncSpec& sync = setup_.spec.sync();
  ASSIGN_OR_RETURN(int64_t step, claim());
  while (step < end) {
    // One ahead, so that its data is ready in time.
    ASSIGN_OR_RETURN(const int64_t next, claim());
    RETURN_IF_ERROR(refresh(sync.has_staleness() ? step - sync.staleness() : 0));
    RETURN_IF_ERROR(stepper_.Step(std::exchange(step, next), generation.stop));
  }
  RETURN_IF_ERROR(refresh(end));
  steps_ = end;
  return absl::OkStatus();
}

absl::Status Training::EvaluateIfDue(const Generation& generation) {
  if (generation.only_save || !setup_.timetable.EvaluatesAt(steps_) ||
      books_->evaluated_at() == steps_) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const v1::Evaluation evaluation,
                   evaluator_.Run(generation.seat, generation.exchange, generation.stop));
  ASSIGN_OR_RETURN(const auto skipped,
                   ShareSkippedImages(setup_, generation.seat, generation.exchange));
  if (std::ssize(skipped) > books_->progress().skipped_images())
    observer_.Note(DescribeSkippedImages(setup_, skipped));
  books_->CountSkipped(std::ssize(skipped));
  return books_->AfterEvaluation(evaluation);
}

absl::Status Training::SaveIfDue(const Generation& generation) {
  if (generation.seat.rank != 0) return absl::OkStatus();
  const bool overdue = Seconds(Now() - last_save_) >= setup_.spec.checkpoint().every_seconds();
  const bool due = generation.only_save ||
                   (saved_at_ != steps_ &&
                    (overdue || books_->OutOfPatience() || setup_.timetable.CheckpointsAt(steps_)));
  const double top1 = books_->progress().eval().top1();
  const bool best =
      books_->evaluated_at() == steps_ && top1 > std::max(best_top1_, generation.best_top1);
  if (!due && !best) return absl::OkStatus();

  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(steps_));
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Snapshot());
  checkpoint.manifest.set_only_as_best(!due);
  observer_.OnCheckpoint(std::move(checkpoint));
  if (due) saved_at_ = steps_;
  if (best) best_top1_ = top1;
  last_save_ = Now();
  return absl::OkStatus();
}

}  // namespace lockstep::train
