#include "train/loop.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "base/sha256.h"
#include "job/recipe.h"
#include "train/skips.h"

namespace lockstep::train {
namespace {

Figures FiguresOf(const model::Model& model, const std::vector<float>& state) {
  std::array<float, sizeof(Figures) / 4> words{};
  std::copy_n(&state[model.figures_offset()], words.size(), words.begin());
  return std::bit_cast<Figures>(words);
}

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
      confusion_(setup),
      evaluator_(setup, lanes_,
                 [this](int64_t index, ops::SampleScore, auto logits) {
                   confusion_.Add(index, logits);
                   return absl::OkStatus();
                 }),
      steps_(setup.timetable.first_step()) {}

absl::StatusOr<std::unique_ptr<Training>> Training::Create(const Setup& setup,
                                                           ops::Backend& backend,
                                                           Observer& observer, const Origin& origin,
                                                           const std::string& build) {
  ASSIGN_OR_RETURN(Lanes lanes, Lanes::Create(setup, backend));
  const ops::Update update = {job::UpdateRuleOf(setup.spec), setup.model.segments()};
  ASSIGN_OR_RETURN(auto optimizer, ops::Optimizer::Create(backend, update, lanes.state(),
                                                          setup.model.parameter_runs()));
  std::unique_ptr<Training> training(
      new Training(setup, observer, std::move(lanes), std::move(optimizer)));
  ASSIGN_OR_RETURN(training->books_, Bookkeeper::Create(setup, training->lanes_, observer));
  ASSIGN_OR_RETURN(training->data_,
                   At(data::SourceField(setup.spec.data()), data::Fingerprint::Of(setup.splits)));
  training->traits_ = {
      {"data", training->data_.text}, {"device", backend.fingerprint()}, {"build", build}};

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
  provenance_.set_defaults_version(1);
  batches_tracked_ = weights.batches_tracked;
  PutFigures({}, weights.state);
  return lanes_.state().Write(lanes_.backend(), 0, weights.state);
}

void Training::PutFigures(Figures figures, std::vector<float>& state) const {
  if (!setup_.model.precision().scales_loss) {
    figures.scaler = {};
  } else if (figures.scaler.scale == 0) {
    figures.scaler.scale = static_cast<float>(setup_.spec.loss_scale().init_scale());
  }
  std::memcpy(&state[setup_.model.figures_offset()], &figures, sizeof figures);
}

int64_t Training::UpdatesOf(const std::vector<float>& state) const {
  const float skipped = FiguresOf(setup_.model, state).scaler.skipped_steps;
  return steps_ - setup_.timetable.first_step() - static_cast<int64_t>(skipped);
}

absl::Status Training::Restore(const Origin& origin) {
  // First, since it explains a mismatch better than the tensors would.
  ASSIGN_OR_RETURN(const v1::Manifest manifest, At("the checkpoint", PeekManifest(origin.file)));
  ASSIGN_OR_RETURN(provenance_, ProvenanceAfter(manifest, setup_.spec, traits_));
  RETURN_IF_ERROR(CheckSameData(manifest, setup_.spec, data_));
  steps_ = manifest.progress().steps();
  RETURN_IF_ERROR(CheckReaches(setup_.spec, setup_.timetable, steps_));
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   At("the checkpoint", Checkpoint::Decode(setup_.model, origin.file)));
  if (origin.kind == Origin::Kind::kSubmittedCheckpoint) provenance_.set_resumed_from_step(steps_);
  start_weights_sha256_ = manifest.start_weights_sha256();
  batches_tracked_ = checkpoint.weights.batches_tracked;
  PutFigures(Figures::In(manifest.progress()), checkpoint.weights.state);
  CountBatches(setup_.model, -UpdatesOf(checkpoint.weights.state), batches_tracked_);
  // The job's result is always its own evaluation, whose settings may have changed.
  books_->Restore(manifest.progress(),
                  steps_ == setup_.timetable.steps() ? -1 : manifest.evaluated_at());

  for (const int64_t number : manifest.skipped_images()) AddSkippedImage(setup_, number);
  return Upload(checkpoint);
}

absl::Status Training::Upload(const Checkpoint& checkpoint) {
  for (size_t i = 0; i < checkpoint.moments.size(); ++i) {
    RETURN_IF_ERROR(optimizer_.moments()[i].Write(lanes_.backend(), 0, checkpoint.moments[i]));
  }
  return lanes_.state().Write(lanes_.backend(), 0, checkpoint.weights.state);
}

absl::Status Training::Rewind(const Checkpoint& checkpoint) {
  steps_ = checkpoint.manifest.progress().steps();
  alone_ = false;
  return Upload(checkpoint);
}

absl::StatusOr<ops::StepFigures> Training::StepAlone() {
  if (!std::exchange(alone_, true)) {
    RETURN_IF_ERROR(stepper_.TakeSeat(Seat(), nullptr));
    stepper_.Expect({steps_, setup_.timetable.steps()});
  }
  RETURN_IF_ERROR(stepper_.Step(steps_));
  ASSIGN_OR_RETURN(const Figures figures, books_->LatestFigures());
  books_->MoveTo(++steps_, figures);
  return figures;
}

absl::StatusOr<model::Weights> Training::DownloadWeights() const {
  model::Weights weights = {std::vector<float>(setup_.model.state_floats()), batches_tracked_};
  RETURN_IF_ERROR(lanes_.state().Read(lanes_.backend(), 0, weights.state));
  CountBatches(setup_.model, UpdatesOf(weights.state), weights.batches_tracked);
  return weights;
}

absl::StatusOr<std::string> Training::ExportWeights() const {
  ASSIGN_OR_RETURN(const model::Weights weights, DownloadWeights());
  return At(absl::StrCat("after step ", steps_), weights.Export(setup_.model));
}

absl::StatusOr<Checkpoint> Training::Snapshot() const {
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(checkpoint.weights, DownloadWeights());
  for (const ops::Row& moment : optimizer_.moments()) {
    auto& values = checkpoint.moments.emplace_back(setup_.model.segments().parameters);
    RETURN_IF_ERROR(moment.Read(lanes_.backend(), 0, values));
  }
  v1::Manifest& manifest = checkpoint.manifest;
  *manifest.mutable_spec() = setup_.spec;
  *manifest.mutable_progress() = books_->progress();
  manifest.mutable_progress()->set_steps(steps_);
  FiguresOf(setup_.model, checkpoint.weights.state).PutInto(*manifest.mutable_progress());
  manifest.mutable_progress()->clear_step_times();
  manifest.mutable_progress()->clear_gradient_norm();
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
  alone_ = false;
  absl::Status status = Proceed(generation);
  // A loss that is not finite matters more than whatever came after it.
  RETURN_IF_ERROR(books_->EndStretch());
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
  meter_ = {};
  RETURN_IF_ERROR(TakeSeat(generation, pacer));
  if (steps_ < standing.reached) {
    RETURN_IF_ERROR(TakeSteps(generation, standing.reached));
  }

  Profiler profiler(generation.trace, {steps_, table.steps()}, generation.seat, generation.exchange,
                    generation.node_names);
  while (true) {
    RETURN_IF_ERROR(EvaluateIfDue(generation));
    RETURN_IF_ERROR(SaveIfDue(generation));
    const bool done = generation.only_save || steps_ == table.steps();
    RETURN_IF_ERROR(done ? absl::OkStatus() : KeepGoodState(generation));
    RETURN_IF_ERROR(TraceIfDue(profiler, done || books_->OutOfPatience()));
    ASSIGN_OR_RETURN(const bool dealt_again,
                     pacer.Confer(generation.exchange, stepper_.shard_seconds(), meter_.Means()));
    ShowStepTimes(generation, pacer.times());
    if (done) return absl::OkStatus();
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
    const int64_t end =
        std::min({steps_ + pacer.stretch(), table.NextHalt(steps_), profiler.NextHalt(steps_)});
    RETURN_IF_ERROR(TakeStretch(generation, end, pacer));
  }
}

absl::Status Training::TakeStretch(const Generation& generation, int64_t end, Pacer& pacer) {
  const int64_t count = end - steps_;
  const Instant start = Now();
  RETURN_IF_ERROR(TakeSteps(generation, end));
  pacer.AfterStretch(count, Now() - start);
  if (generation.seat.rank != 0 || !job::IsTracked(setup_.spec)) return absl::OkStatus();
  return measuring_.RunIfDue([&]() -> absl::Status {
    ASSIGN_OR_RETURN(double norm, stepper_.GradientNorm(end - 1));
    if (const v1::LossScale& loss = books_->progress().loss_scale(); loss.scale() > 0) {
      // The step had another scale if that has just changed.
      norm = loss.clean_steps() > 0 ? norm / loss.scale() : NAN;
    }
    if (std::isfinite(norm)) books_->SetGradientNorm(norm);
    return absl::OkStatus();
  });
}

void Training::ShowStepTimes(const Generation& generation, std::vector<v1::StepTimes> times) {
  if (!job::IsTracked(setup_.spec) || times[0].compute() == 0) return;
  for (size_t rank = 0; rank < times.size(); ++rank) {
    times[rank].set_worker(generation.seat.NameOf(rank, generation.node_names));
  }
  books_->SetStepTimes(times);
}

absl::Status Training::TraceIfDue(Profiler& profiler, bool last) {
  ASSIGN_OR_RETURN(std::optional<Profiler::Trace> trace, profiler.AtHalt(steps_, last));
  if (!trace) return absl::OkStatus();
  const int64_t floats_on_host =
      setup_.model.state_floats() +
      std::ssize(optimizer_.moments()) * setup_.model.segments().parameters;
  const std::string lanes = " in " + Count(lanes_.count(), "lane");
  for (const auto& [name, bytes] : std::initializer_list<std::pair<std::string, int64_t>>{
           {"weights and statistics", lanes_.state().layout.bytes()},
           {"optimizer moments", optimizer_.moment_bytes()},
           {"gradient sums", stepper_.sum_bytes()},
           {"activations" + lanes, lanes_.count() * lanes_.arena_bytes()},
           {"inputs" + lanes, lanes_.count() * lanes_.packet_bytes()},
           {"prefetched inputs, on the host", stepper_.prefetch_bytes()},
           {"the last good state, on the host", floats_on_host * 4}}) {
    v1::MemoryUse& use = *trace->profile.add_memory();
    use.set_name(name);
    use.set_bytes(bytes);
  }
  observer_.OnTrace(trace->profile, trace->json);
  return absl::OkStatus();
}

absl::Status Training::KeepGoodState(const Generation& generation) {
  if (generation.seat.rank != 0) return absl::OkStatus();
  return keeping_.RunIfDue([&]() -> absl::Status {
    const Stopwatch span({Activity::kCheckpoint, "keep a good state"});
    if (generation.exchange != nullptr) {
      RETURN_IF_ERROR(generation.exchange->FetchMoments(steps_));
    }
    // It is checked where it lies, so that there are never two copies.
    ASSIGN_OR_RETURN(bool finite, lanes_.state().IsFinite(lanes_.backend()));
    for (const ops::Row& moment : optimizer_.moments()) {
      ASSIGN_OR_RETURN(finite, finite ? moment.IsFinite(lanes_.backend()) : false);
    }
    if (!finite) return absl::OkStatus();
    last_good_.reset();
    ASSIGN_OR_RETURN(last_good_, Snapshot());
    return absl::OkStatus();
  });
}

absl::Status Training::TakeSeat(const Generation& generation, const Pacer& pacer) {
  const bool takes_whole_steps =
      generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr;
  RETURN_IF_ERROR(
      stepper_.TakeSeat(takes_whole_steps ? Seat() : pacer.seat(), generation.exchange));
  books_->SetStateBytes(lanes_.state().layout.bytes() + stepper_.sum_bytes() +
                        optimizer_.moment_bytes());
  books_->ShowDeal(takes_whole_steps ? std::vector<Range>() : pacer.hands());
  if (!takes_whole_steps) stepper_.Expect({steps_, setup_.timetable.steps()});
  return absl::OkStatus();
}

absl::Status Training::TakeSteps(const Generation& generation, int64_t end) {
  meter_.Start(generation.exchange);
  if (generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr) {
    RETURN_IF_ERROR(TakeClaimedSteps(generation, end));
  }
  while (steps_ < end) {
    RETURN_IF_ERROR(stepper_.Step(steps_, generation.stop));
    const Duration data_wait = stepper_.TakeDataWait();
    RETURN_IF_ERROR(books_->AfterSteps(++steps_, data_wait));
    meter_.Lap(steps_ - 1, stepper_.SamplesOf(steps_ - 1), data_wait);
  }
  const v1::Tally tally = meter_.TakeTally();
  if (job::IsTracked(setup_.spec)) observer_.OnTally(tally);
  return books_->EndStretch();
}

absl::Status Training::TakeClaimedSteps(const Generation& generation, int64_t end) {
  sync::Dispatcher& dispatcher = *generation.exchange->dispatcher();
  const auto claim = [&] {
    absl::StatusOr<int64_t> step = dispatcher.Claim({steps_, end});
    if (step.ok() && *step < end) stepper_.Expect({*step, *step + 1});
    return step;
  };
  int64_t taken = 0;
  Duration data_wait{};
  const auto refresh = [&](int64_t at_least) -> absl::Status {
    ASSIGN_OR_RETURN(taken, dispatcher.Refresh(at_least));
    return books_->AfterSteps(taken, data_wait);
  };
  const v1::SyncSpec& sync = setup_.spec.sync();
  ASSIGN_OR_RETURN(int64_t step, claim());
  while (step < end) {
    // One ahead, so that its data is ready in time.
    ASSIGN_OR_RETURN(const int64_t next, claim());
    RETURN_IF_ERROR(refresh(sync.has_staleness() ? step - sync.staleness() : 0));
    RETURN_IF_ERROR(stepper_.Step(step, generation.stop));
    data_wait = stepper_.TakeDataWait();
    meter_.NoteStaleness(std::max<int64_t>(0, step - taken));
    meter_.Lap(step, stepper_.SamplesOf(step), data_wait);
    step = next;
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
  const Stopwatch span({Activity::kEvaluation, "evaluate"});
  confusion_.Clear();
  ASSIGN_OR_RETURN(const v1::Evaluation evaluation,
                   evaluator_.Run(generation.seat, generation.exchange, generation.stop));
  ASSIGN_OR_RETURN(const auto skipped,
                   ShareSkippedImages(setup_, generation.seat, generation.exchange));
  if (std::ssize(skipped) > books_->progress().skipped_images())
    observer_.Note(DescribeSkippedImages(setup_, skipped));
  books_->CountSkipped(std::ssize(skipped));
  ASSIGN_OR_RETURN(auto confusion, confusion_.Total(generation.seat, generation.exchange));
  if (confusion && std::isfinite(evaluation.loss())) {
    confusion->set_steps(steps_);
    observer_.OnConfusion(*confusion);
  }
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

  const Stopwatch span({Activity::kCheckpoint, "copy the state"});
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
