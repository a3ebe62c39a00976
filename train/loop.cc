#include "train/loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "job/averaging.h"
#include "job/metrics.h"
#include "job/recipe.h"
#include "train/generate/sample.h"
#include "train/metrics/skips.h"

namespace lockstep::train {
namespace {

StepMetrics MetricsOf(const model::Program& model, const std::vector<float>& state) {
  StepMetrics metrics;
  std::copy_n(&state[model.metrics_offset()], metrics.words.size(), metrics.words.begin());
  return metrics;
}

void CountBatches(const model::Program& model, int64_t steps,
                  std::map<std::string, int64_t>& counts) {
  for (const model::StateTensor& tensor : model.tensors()) {
    std::string_view module = tensor.name;
    if (tensor.frozen || !absl::ConsumeSuffix(&module, ".running_mean")) continue;
    counts[absl::StrCat(module, ".num_batches_tracked")] += steps;
  }
}

SpotChecker::Peers PeersOf(const Generation& generation) {
  return {generation.rank_info.workers, generation.ticket, generation.exchange, generation.stop};
}

}  // namespace

TrainLoop::TrainLoop(const Setup& setup, Observer& observer, Lanes lanes, ops::Optimizer optimizer)
    : setup_(setup),
      observer_(observer),
      lanes_(std::move(lanes)),
      optimizer_(std::move(optimizer)),
      executor_(setup, lanes_, optimizer_),
      chain_(setup, lanes_),
      checker_(setup, lanes_, optimizer_, executor_),
      confusion_(setup),
      examples_(setup),
      evaluator_(setup, lanes_,
                 [this](int64_t index, float, auto outputs) {
                   confusion_.Add(index, outputs);
                   return examples_.Add(index, outputs);
                 }),
      steps_(setup.batch_schedule.first_step()) {}

absl::StatusOr<std::unique_ptr<TrainLoop>> TrainLoop::Create(const Setup& setup,
                                                             ops::Backend& backend,
                                                             Observer& observer,
                                                             const Origin& origin,
                                                             const std::string& build) {
  ASSIGN_OR_RETURN(Lanes lanes, Lanes::Create(setup, backend));
  const ops::Update update = {job::UpdateRuleOf(setup.spec), setup.program.segments()};
  ASSIGN_OR_RETURN(auto optimizer, ops::Optimizer::Create(backend, update, lanes.state(),
                                                          setup.program.parameter_runs(),
                                                          job::AveragingOf(setup.spec)));
  std::unique_ptr<TrainLoop> training(
      new TrainLoop(setup, observer, std::move(lanes), std::move(optimizer)));
  ASSIGN_OR_RETURN(training->tracker_, MetricsTracker::Create(setup, training->lanes_, observer));
  ASSIGN_OR_RETURN(training->data_,
                   At(data::SourceField(setup.spec.data()), data::Fingerprint::Of(setup.splits)));
  training->traits_ = {
      {"data", training->data_.text}, {"device", backend.fingerprint()}, {"build", build}};

  const bool fresh = origin.kind == Origin::Kind::kSeed || origin.kind == Origin::Kind::kWeights;
  RETURN_IF_ERROR(fresh ? training->Start(origin) : training->Restore(origin));
  RETURN_IF_ERROR(ImportBase(setup.spec, setup.program, fresh ? origin.file : origin.base,
                             [&](int64_t offset, std::span<const float> values) {
                               return training->lanes_.state().Write(backend, offset, values);
                             }));
  RETURN_IF_ERROR(training->chain_.Reach(training->steps_));
  return training;
}

absl::Status TrainLoop::Start(const Origin& origin) {
  model::Weights weights;
  if (origin.kind == Origin::Kind::kSeed) {
    weights = model::Weights::Initial(setup_.program, setup_.spec.seed());
  } else {
    std::string note;
    ASSIGN_OR_RETURN(weights, ImportWeights(setup_.spec, setup_.program, origin.file, note));
    if (!note.empty()) observer_.Note(note);
    start_weights_sha256_ = StartDigest(origin.file);
  }
  provenance_.set_guarantee_lost(job::WhyNotReproducible(setup_.spec));
  provenance_.set_defaults_version(1);
  batches_tracked_ = weights.batches_tracked;
  PutMetrics({}, weights.state);
  return lanes_.state().Write(lanes_.backend(), 0, weights.state);
}

void TrainLoop::PutMetrics(StepMetrics metrics, std::vector<float>& state) const {
  const model::Program& program = setup_.program;
  ops::LossScaler scaler = metrics.ScalerOf(program);
  if (scaler.scale == 0) scaler.scale = static_cast<float>(setup_.spec.loss_scale().init_scale());
  metrics.SetScaler(program, program.precision().scales_loss ? scaler : ops::LossScaler());
  std::ranges::copy(metrics.words, &state[program.metrics_offset()]);
}

int64_t TrainLoop::UpdatesOf(const std::vector<float>& state) const {
  const float skipped = MetricsOf(setup_.program, state).ScalerOf(setup_.program).skipped_steps;
  return steps_ - setup_.batch_schedule.first_step() - static_cast<int64_t>(skipped);
}

absl::Status TrainLoop::Restore(const Origin& origin) {
  // First, since it explains a mismatch better than the tensors would.
  ASSIGN_OR_RETURN(const v1::Manifest manifest, At("the checkpoint", PeekManifest(origin.file)));
  ASSIGN_OR_RETURN(provenance_, ProvenanceAfter(manifest, setup_.spec, traits_));
  RETURN_IF_ERROR(CheckSameData(manifest, setup_.spec, data_));
  steps_ = manifest.progress().steps();
  RETURN_IF_ERROR(CheckReaches(setup_.spec, setup_.batch_schedule, steps_));
  ASSIGN_OR_RETURN(Checkpoint checkpoint,
                   At("the checkpoint", Checkpoint::Decode(setup_.program, origin.file)));
  if (origin.kind == Origin::Kind::kSubmittedCheckpoint) provenance_.set_resumed_from_step(steps_);
  start_weights_sha256_ = manifest.start_weights_sha256();
  RETURN_IF_ERROR(setup_.program.has_base() ? CheckSameBase(manifest, origin.base)
                                            : absl::OkStatus());
  batches_tracked_ = checkpoint.weights.batches_tracked;
  PutMetrics(StepMetrics::In(setup_.program, manifest.progress()), checkpoint.weights.state);
  CountBatches(setup_.program, -UpdatesOf(checkpoint.weights.state), batches_tracked_);
  // The job's result is always its own evaluation, whose settings may have changed.
  tracker_->Restore(manifest.progress(),
                    steps_ == setup_.batch_schedule.steps() ? -1 : manifest.evaluated_at());

  for (const int64_t number : manifest.skipped_images()) AddSkippedImage(setup_, number);
  return Upload(checkpoint);
}

absl::Status TrainLoop::Upload(const Checkpoint& checkpoint) {
  chain_.Restore(checkpoint.manifest);
  for (size_t i = 0; i < checkpoint.moments.size(); ++i) {
    RETURN_IF_ERROR(optimizer_.moments()[i].Write(lanes_.backend(), 0, checkpoint.moments[i]));
  }
  return lanes_.state().Write(lanes_.backend(), 0, checkpoint.weights.state);
}

absl::Status TrainLoop::Rewind(const Checkpoint& checkpoint) {
  steps_ = checkpoint.manifest.progress().steps();
  alone_ = false;
  return Upload(checkpoint);
}

absl::StatusOr<StepMetrics> TrainLoop::StepAlone() {
  if (!std::exchange(alone_, true)) {
    RETURN_IF_ERROR(executor_.AssignRank(RankInfo(), nullptr));
    executor_.Expect({steps_, setup_.batch_schedule.steps()});
  }
  RETURN_IF_ERROR(executor_.Step(steps_));
  ASSIGN_OR_RETURN(const StepMetrics metrics, tracker_->LatestMetrics());
  tracker_->MoveTo(++steps_, metrics);
  RETURN_IF_ERROR(chain_.Reach(steps_));
  return metrics;
}

absl::StatusOr<model::Weights> TrainLoop::DownloadWeights() const {
  model::Weights weights = {std::vector<float>(setup_.program.saved_floats()), batches_tracked_};
  RETURN_IF_ERROR(lanes_.state().Read(lanes_.backend(), 0, weights.state));
  CountBatches(setup_.program, UpdatesOf(weights.state), weights.batches_tracked);
  return weights;
}

absl::StatusOr<std::string> TrainLoop::ExportWeights() const {
  ASSIGN_OR_RETURN(model::Weights weights, DownloadWeights());
  if (optimizer_.average() != nullptr) {
    const std::span trained = std::span(weights.state).first(setup_.program.segments().parameters);
    RETURN_IF_ERROR(optimizer_.moments().back().Read(lanes_.backend(), 0, trained));
  }
  return At(absl::StrCat("after step ", steps_),
            weights.Export(setup_.program, start_weights_sha256_));
}

absl::StatusOr<Checkpoint> TrainLoop::Snapshot() const {
  Checkpoint checkpoint;
  ASSIGN_OR_RETURN(checkpoint.weights, DownloadWeights());
  for (const ops::FlatBuffer& moment : optimizer_.moments()) {
    auto& values = checkpoint.moments.emplace_back(setup_.program.segments().parameters);
    RETURN_IF_ERROR(moment.Read(lanes_.backend(), 0, values));
  }
  v1::Manifest& manifest = checkpoint.manifest;
  *manifest.mutable_spec() = setup_.spec;
  *manifest.mutable_progress() = tracker_->progress();
  manifest.mutable_progress()->set_steps(steps_);
  MetricsOf(setup_.program, checkpoint.weights.state)
      .PutInto(setup_.program, *manifest.mutable_progress());
  manifest.mutable_progress()->clear_step_times();
  manifest.mutable_progress()->clear_gradient_norm();
  manifest.set_evaluated_at(tracker_->evaluated_at());
  manifest.mutable_traits()->insert(traits_.begin(), traits_.end());
  *manifest.mutable_provenance() = provenance_;
  manifest.set_start_weights_sha256(start_weights_sha256_);
  manifest.set_written_at(UnixSeconds());
  *manifest.mutable_inputs() = setup_.DescribeInputs();
  for (const int64_t number : SkippedImages(setup_)) manifest.add_skipped_images(number);
  RETURN_IF_ERROR(chain_.Save(steps_, manifest));
  return checkpoint;
}

absl::Status TrainLoop::Run(const Generation& generation) {
  alone_ = false;
  absl::Status status = Proceed(generation);
  if (disagreement()) return status;
  // A loss that is not finite matters more than whatever came after it.
  RETURN_IF_ERROR(tracker_->EndInterval());
  return status;
}

absl::Status TrainLoop::Join(const Generation& generation, sync::ResumePoint& resume_point) {
  RETURN_IF_ERROR(checker_.CompareBeforeJoining(PeersOf(generation), steps_));
  const sync::Replica replica = {&lanes_.backend(),
                                 lanes_.state(),
                                 setup_.program.segments(),
                                 &optimizer_,
                                 setup_.program.parameter_runs(),
                                 setup_.batch_schedule.first_step()};
  ASSIGN_OR_RETURN(resume_point, generation.exchange->Join(replica, steps_));
  steps_ = resume_point.steps;
  RETURN_IF_ERROR(chain_.Share(steps_, generation.rank_info, *generation.exchange));
  // Servers may have taken a step of which no worker has seen the result.
  return chain_.Reach(steps_);
}

absl::Status TrainLoop::Proceed(const Generation& generation) {
  const job::BatchSchedule& table = setup_.batch_schedule;
  sync::ResumePoint resume_point = {steps_, steps_};
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(Join(generation, resume_point));
  }
  RETURN_IF_ERROR(tracker_->Open(steps_, generation.rank_info, generation.exchange));
  ShardBalancer balancer(setup_, generation.rank_info);
  meter_ = {};
  RETURN_IF_ERROR(AssignRank(generation, balancer));
  if (steps_ < resume_point.reached) {
    RETURN_IF_ERROR(TakeSteps(generation, resume_point.reached));
  }

  Profiler profiler(generation.trace, {steps_, table.steps()}, generation.rank_info,
                    generation.exchange, generation.node_names);
  while (true) {
    RETURN_IF_ERROR(EvaluateIfDue(generation));
    RETURN_IF_ERROR(CheckAndSaveIfDue(generation));
    const bool done = generation.only_save || steps_ == table.steps();
    RETURN_IF_ERROR(done ? absl::OkStatus() : KeepGoodState(generation));
    RETURN_IF_ERROR(TraceIfDue(profiler, done || tracker_->OutOfPatience()));
    ASSIGN_OR_RETURN(const bool reassigned,
                     balancer.Sync(generation.exchange, executor_.shard_seconds(), meter_.Means()));
    ShowStepTimes(generation, balancer.times());
    if (done) return Conclude(generation);
    if (tracker_->OutOfPatience()) {
      observer_.Note(absl::StrCat("stopping early: no improvement since step ",
                                  tracker_->progress().improved_at()));
      return Conclude(generation);
    }
    if (reassigned) {
      RETURN_IF_ERROR(AssignRank(generation, balancer));
      observer_.Note("by their speeds, the workers now carry " +
                     absl::StrJoin(tracker_->progress().shards_by_worker(), " + ") + " shards");
    }
    const int64_t end = std::min({steps_ + balancer.interval(), table.NextSyncPoint(steps_),
                                  profiler.NextSyncPoint(steps_)});
    RETURN_IF_ERROR(TakeInterval(generation, end, balancer));
  }
}

absl::Status TrainLoop::Conclude(const Generation& generation) {
  if (optimizer_.average() != nullptr && generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(steps_));
  }
  if (!chain_.enabled()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::StateHash tip, chain_.Tip(steps_));
  tracker_->SetStateHash(tip.link());
  observer_.OnProgress(tracker_->progress());
  return absl::OkStatus();
}

absl::Status TrainLoop::TakeInterval(const Generation& generation, int64_t end,
                                     ShardBalancer& balancer) {
  const int64_t count = end - steps_;
  const Instant start = Now();
  if (absl::Status status = TakeSteps(generation, end); !status.ok()) {
    // A worker whose memory has failed is likelier than most to make the loss NaN.
    if (status == divergence())
      checker_.CheckIfDue(PeersOf(generation), steps_, true, true).IgnoreError();
    return status;
  }
  balancer.AfterInterval(count, Now() - start);
  if (generation.rank_info.rank != 0 || !job::IsTracked(setup_.spec)) return absl::OkStatus();
  return measuring_.RunIfDue([&]() -> absl::Status {
    ASSIGN_OR_RETURN(double norm, executor_.GradientNorm());
    if (const v1::LossScale& loss = tracker_->progress().loss_scale(); loss.scale() > 0) {
      // The step had another scale if that has just changed.
      norm = loss.clean_steps() > 0 ? norm / loss.scale() : NAN;
    }
    if (std::isfinite(norm)) tracker_->SetGradientNorm(norm);
    return absl::OkStatus();
  });
}

void TrainLoop::ShowStepTimes(const Generation& generation, std::vector<v1::StepTimes> times) {
  if (!job::IsTracked(setup_.spec) || times[0].compute() == 0) return;
  for (size_t rank = 0; rank < times.size(); ++rank) {
    times[rank].set_worker(generation.rank_info.NameOf(rank, generation.node_names));
  }
  tracker_->SetStepTimes(times);
}

absl::Status TrainLoop::TraceIfDue(Profiler& profiler, bool last) {
  ASSIGN_OR_RETURN(std::optional<Profiler::Trace> trace, profiler.AtSyncPoint(steps_, last));
  if (!trace) return absl::OkStatus();
  const int64_t floats_on_host =
      setup_.program.saved_floats() +
      std::ssize(optimizer_.moments()) * setup_.program.segments().parameters;
  const std::string lanes = " in " + Count(lanes_.count(), "lane");
  for (const auto& [name, bytes] : std::initializer_list<std::pair<std::string, int64_t>>{
           {"weights and statistics", lanes_.state().layout.bytes() + lanes_.packed_bytes()},
           {"optimizer moments", optimizer_.moment_bytes()},
           {"gradient sums", executor_.sum_bytes()},
           {"activations" + lanes, lanes_.count() * lanes_.arena_bytes()},
           {"inputs" + lanes, lanes_.count() * lanes_.microbatch_bytes()},
           {"prefetched inputs, on the host", executor_.prefetch_bytes()},
           {"the last good state, on the host", floats_on_host * 4}}) {
    v1::MemoryUse& use = *trace->profile.add_memory();
    use.set_name(name);
    use.set_bytes(bytes);
  }
  observer_.OnTrace(trace->profile, trace->json);
  return absl::OkStatus();
}

absl::Status TrainLoop::KeepGoodState(const Generation& generation) {
  if (generation.rank_info.rank != 0) return absl::OkStatus();
  return keeping_.RunIfDue([&]() -> absl::Status {
    const Stopwatch span({Activity::kCheckpoint, "keep a good state"});
    if (generation.exchange != nullptr) {
      RETURN_IF_ERROR(generation.exchange->FetchMoments(steps_));
    }
    // It is checked where it lies, so that there are never two copies.
    ASSIGN_OR_RETURN(bool finite, lanes_.state().IsFinite(lanes_.backend()));
    for (const ops::FlatBuffer& moment : optimizer_.moments()) {
      ASSIGN_OR_RETURN(finite, finite ? moment.IsFinite(lanes_.backend()) : false);
    }
    if (!finite) return absl::OkStatus();
    last_good_.reset();
    ASSIGN_OR_RETURN(last_good_, Snapshot());
    return absl::OkStatus();
  });
}

absl::Status TrainLoop::AssignRank(const Generation& generation, const ShardBalancer& balancer) {
  const bool takes_whole_steps =
      generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr;
  RETURN_IF_ERROR(executor_.AssignRank(takes_whole_steps ? RankInfo() : balancer.rank_info(),
                                       generation.exchange));
  tracker_->SetStateBytes(lanes_.state().layout.bytes() + executor_.sum_bytes() +
                          optimizer_.moment_bytes());
  tracker_->ShowAssignment(takes_whole_steps ? std::vector<Range>() : balancer.shard_ranges());
  if (!takes_whole_steps) executor_.Expect({steps_, setup_.batch_schedule.steps()});
  return absl::OkStatus();
}

absl::Status TrainLoop::TakeSteps(const Generation& generation, int64_t end) {
  meter_.Start(generation.exchange);
  if (generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr) {
    RETURN_IF_ERROR(TakeClaimedSteps(generation, end));
  }
  while (steps_ < end) {
    RETURN_IF_ERROR(executor_.Step(steps_, generation.stop));
    const Duration data_wait = executor_.TakeDataWait();
    RETURN_IF_ERROR(tracker_->AfterSteps(++steps_, data_wait));
    RETURN_IF_ERROR(chain_.Reach(steps_));
    meter_.Lap(steps_ - 1, executor_.samples(), data_wait);
  }
  tracker_->SetStateHash(chain_.link());
  const v1::WorkerStats worker_stats = meter_.TakeWorkerStats();
  if (job::IsTracked(setup_.spec)) observer_.OnWorkerStats(worker_stats);
  return tracker_->EndInterval();
}

absl::Status TrainLoop::TakeClaimedSteps(const Generation& generation, int64_t end) {
  sync::Dispatcher& dispatcher = *generation.exchange->dispatcher();
  const auto claim = [&] {
    absl::StatusOr<int64_t> step = dispatcher.Claim({steps_, end});
    if (step.ok() && *step < end) executor_.Expect({*step, *step + 1});
    return step;
  };
  int64_t taken = 0;
  Duration data_wait{};
  const auto refresh = [&](int64_t at_least) -> absl::Status {
    ASSIGN_OR_RETURN(taken, dispatcher.Refresh(at_least));
    return tracker_->AfterSteps(taken, data_wait);
  };
  const v1::SyncSpec& sync = setup_.spec.sync();
  ASSIGN_OR_RETURN(int64_t step, claim());
  while (step < end) {
    // One ahead, so that its data is ready in time.
    ASSIGN_OR_RETURN(const int64_t next, claim());
    RETURN_IF_ERROR(refresh(sync.has_staleness() ? step - sync.staleness() : 0));
    RETURN_IF_ERROR(executor_.Step(step, generation.stop));
    data_wait = executor_.TakeDataWait();
    meter_.NoteStaleness(std::max<int64_t>(0, step - taken));
    meter_.Lap(step, executor_.samples(), data_wait);
    step = next;
  }
  RETURN_IF_ERROR(refresh(end));
  steps_ = end;
  return absl::OkStatus();
}

absl::Status TrainLoop::EvaluateIfDue(const Generation& generation) {
  if (generation.only_save || !setup_.batch_schedule.EvaluatesAt(steps_) ||
      tracker_->evaluated_at() == steps_) {
    return absl::OkStatus();
  }
  const Stopwatch span({Activity::kEvaluation, "evaluate"});
  const ops::MovingAverage* average = optimizer_.average();
  if (average == nullptr) return Evaluate(generation);
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(steps_));
  }
  RETURN_IF_ERROR(average->Swap());
  // Whatever becomes of it, training must find its own weights again.
  absl::Status status = Evaluate(generation);
  RETURN_IF_ERROR(average->Swap());
  return status;
}

absl::Status TrainLoop::Evaluate(const Generation& generation) {
  const job::BatchSchedule& table = setup_.batch_schedule;
  const int64_t own_batches = generation.rank_info.EvalBatches(table).size();
  const bool shows =
      generation.rank_info.rank == 0 && job::IsTracked(setup_.spec) && own_batches > 0;
  examples_.Start({0, shows ? table.EvalBatch(own_batches - 1).end : 0});
  confusion_.Clear();
  ASSIGN_OR_RETURN(const v1::Evaluation evaluation,
                   evaluator_.Run(generation.rank_info, generation.exchange, generation.stop));
  ASSIGN_OR_RETURN(const auto skipped,
                   ShareSkippedImages(setup_, generation.rank_info, generation.exchange));
  if (std::ssize(skipped) > tracker_->progress().skipped_images())
    observer_.Note(DescribeSkippedImages(setup_, skipped));
  tracker_->CountSkipped(std::ssize(skipped));
  ASSIGN_OR_RETURN(auto confusion, confusion_.Total(generation.rank_info, generation.exchange));
  v1::JobDetails details;
  if (confusion) (*details.mutable_confusion() = *std::move(confusion)).set_steps(steps_);
  if (!examples_.predictions().samples().empty())
    (*details.mutable_predictions() = std::move(examples_.predictions())).set_steps(steps_);
  if (details.ByteSizeLong() > 0 && std::isfinite(evaluation.loss())) observer_.OnDetails(details);
  if (generation.rank_info.rank == 0 && std::isfinite(evaluation.loss())) {
    RETURN_IF_ERROR(ShowSample());
  }
  return tracker_->AfterEvaluation(evaluation);
}

absl::Status TrainLoop::ShowSample() {
  ASSIGN_OR_RETURN(const std::optional<v1::Sample> sample,
                   GenerateSample(setup_, lanes_.backend(), lanes_.state().start));
  if (!sample) return absl::OkStatus();
  v1::JobEvent event;
  (*event.mutable_sample() = *sample).set_steps(steps_);
  observer_.OnEvent(event);
  return absl::OkStatus();
}

absl::Status TrainLoop::CheckAndSaveIfDue(const Generation& generation) {
  const bool overdue = Seconds(Now() - last_save_) >= setup_.spec.checkpoint().every_seconds();
  const bool due = generation.only_save ||
                   (saved_at_ != steps_ && (overdue || tracker_->OutOfPatience() ||
                                            setup_.batch_schedule.CheckpointsAt(steps_)));
  const v1::Evaluation& evaluation = tracker_->progress().eval();
  const job::Objective objective = job::BestBy(setup_.spec, evaluation);
  const double score = objective.ScoreOf(evaluation);
  const bool beats_earlier =
      generation.best.best_by() != objective.metric || score > generation.best.score();
  const bool best = tracker_->evaluated_at() == steps_ && beats_earlier && score > best_score_;
  const bool saves = generation.rank_info.rank == 0 && (due || best);
  // A feed that has gone is one reason to save.
  const bool loads = !generation.only_save || !setup_.spec.data().feed();
  RETURN_IF_ERROR(checker_.CheckIfDue(PeersOf(generation), steps_, saves, loads));
  if (!saves) return absl::OkStatus();

  const Stopwatch span({Activity::kCheckpoint, "copy the state"});
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(steps_));
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Snapshot());
  checkpoint.manifest.set_only_as_best(!due);
  observer_.OnCheckpoint(std::move(checkpoint));
  if (due) saved_at_ = steps_;
  if (best) best_score_ = score;
  last_save_ = Now();
  return absl::OkStatus();
}

}  // namespace lockstep::train
