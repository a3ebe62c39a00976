#include "train/loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_join.h>

#include "job/metrics.h"
#include "job/recipe.h"
#include "sync/state_transfer.h"
#include "train/generate/sample.h"
#include "train/metrics/skips.h"

namespace lockstep::train {
namespace {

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

absl::StatusOr<StepMetrics> TrainLoop::StepAlone() {
  if (!std::exchange(alone_, true)) {
    RETURN_IF_ERROR(TakeSlice({}));
    RETURN_IF_ERROR(executor_.AssignRank(RankInfo(), nullptr));
    executor_.Expect({steps_, setup_.batch_schedule.steps()});
  }
  RETURN_IF_ERROR(executor_.Step(steps_));
  ASSIGN_OR_RETURN(const StepMetrics metrics, tracker_->LatestMetrics());
  tracker_->MoveTo(++steps_, metrics);
  RETURN_IF_ERROR(chain_.Reach(steps_));
  return metrics;
}

absl::Status TrainLoop::CheckCanGoOn() const {
  return torn_ ? sync::TornState() : tracker_->CheckEvaluationsKnown(steps_);
}

absl::Status TrainLoop::Run(const Generation& generation) {
  alone_ = false;
  absl::Status status = RunGeneration(generation);
  if (disagreement()) return status;
  // A loss that is not finite matters more than whatever came after it.
  RETURN_IF_ERROR(tracker_->EndInterval());
  return status;
}

absl::Status TrainLoop::Join(const Generation& generation, sync::ResumePoint& resume_point) {
  RETURN_IF_ERROR(
      checker_.CompareBeforeJoining(PeersOf(generation), torn_ ? SpotChecker::kTorn : steps_));
  const model::Program& program = setup_.program;
  const sync::Replica replica = {
      &lanes_.backend(),
      lanes_.state(),
      program.segments(),
      &optimizer_,
      program.parameter_runs(),
      setup_.batch_schedule.first_step(),
      program.chains() ? std::optional(program.PartitionAmong(generation.rank_info.workers))
                       : std::nullopt,
      &torn_};
  ASSIGN_OR_RETURN(resume_point, generation.exchange->Join(replica, steps_));
  steps_ = resume_point.steps;
  RETURN_IF_ERROR(chain_.Share(steps_, generation.rank_info, *generation.exchange));
  // Servers may have taken a step of which no worker has seen the result.
  return chain_.Reach(steps_);
}

absl::Status TrainLoop::RunGeneration(const Generation& generation) {
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  sync::ResumePoint resume_point = {steps_, steps_};
  RETURN_IF_ERROR(TakeSlice(generation.rank_info));
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(Join(generation, resume_point));
  }
  if (torn_) return sync::TornState();
  // A worker that has left may have taken its part of the last checkpoint with it.
  if (std::exchange(saved_in_parts_, false)) {
    saved_at_ = -1;
    best_score_.reset();
  }
  RETURN_IF_ERROR(tracker_->Open(steps_, generation.rank_info, generation.exchange));
  ShardBalancer balancer(setup_, generation.rank_info);
  meter_ = {};
  RETURN_IF_ERROR(AssignRank(generation, balancer));
  if (steps_ < resume_point.reached) {
    RETURN_IF_ERROR(TakeSteps(generation, resume_point.reached));
  }

  Profiler profiler(generation.trace, {steps_, batch_schedule.steps()}, generation.rank_info,
                    generation.exchange, generation.node_names);
  while (true) {
    RETURN_IF_ERROR(EvaluateIfDue(generation));
    RETURN_IF_ERROR(CheckAndSaveIfDue(generation));
    const bool done = generation.only_save || steps_ == batch_schedule.steps();
    RETURN_IF_ERROR(TraceIfDue(profiler, done || tracker_->OutOfPatience()));
    ASSIGN_OR_RETURN(const bool reassigned,
                     balancer.Sync(generation.exchange, executor_.shard_seconds(), meter_.Means()));
    ShowStepTimes(generation, balancer.times());
    if (done) return Finish(generation);
    if (tracker_->OutOfPatience()) {
      observer_.Note(absl::StrCat("stopping early: no improvement since step ",
                                  tracker_->progress().improved_at()));
      return Finish(generation);
    }
    RETURN_IF_ERROR(StopIfDrained(generation));
    if (reassigned) {
      RETURN_IF_ERROR(AssignRank(generation, balancer));
      observer_.Note("by their speeds, the workers now carry " +
                     absl::StrJoin(tracker_->progress().shards_by_worker(), " + ") + " shards");
    }
    const int64_t end =
        std::min({steps_ + balancer.interval(), batch_schedule.NextSyncPoint(steps_),
                  profiler.NextSyncPoint(steps_)});
    RETURN_IF_ERROR(TakeInterval(generation, end, balancer));
  }
}

absl::Status TrainLoop::Finish(const Generation& generation) {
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

int64_t TrainLoop::WeightBytes() const {
  return lanes_.state().layout.bytes() +
         BaseBytes(setup_.program, lanes_.model_state().base_types());
}

absl::Status TrainLoop::TraceIfDue(Profiler& profiler, bool last) {
  ASSIGN_OR_RETURN(std::optional<Profiler::Trace> trace, profiler.AtSyncPoint(steps_, last));
  if (!trace) return absl::OkStatus();
  const std::string lanes = " in " + Count(lanes_.count(), "lane");
  for (const auto& [name, bytes] : std::initializer_list<std::pair<std::string, int64_t>>{
           {"weights and statistics", WeightBytes() + lanes_.packed_bytes()},
           {"optimizer moments", optimizer_.moment_bytes()},
           {"gradient sums", executor_.sum_bytes()},
           {"activations" + lanes, lanes_.count() * lanes_.arena_bytes()},
           {"inputs" + lanes, lanes_.count() * lanes_.microbatch_bytes() +
                                  lanes_.StagingBytes(lanes_.count()) + lanes_.kept_bytes()},
           {"prefetched inputs, on the host", executor_.prefetch_bytes()}}) {
    v1::MemoryUse& use = *trace->profile.add_memory();
    use.set_name(name);
    use.set_bytes(bytes);
  }
  observer_.OnTrace(trace->profile, trace->json);
  return absl::OkStatus();
}

absl::Status TrainLoop::StopIfDrained(const Generation& generation) {
  if (!generation.drain.stop_possible()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<double> requests,
                   generation.exchange->Gather({{generation.drain.stop_requested() ? 1. : 0.}},
                                               generation.rank_info.workers));
  return std::ranges::max(requests) == 0 ? absl::OkStatus()
                                         : absl::AbortedError("the generation is over");
}

absl::Status TrainLoop::AssignRank(const Generation& generation, const ShardBalancer& balancer) {
  const bool takes_whole_steps =
      generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr;
  RETURN_IF_ERROR(executor_.AssignRank(takes_whole_steps ? RankInfo() : balancer.rank_info(),
                                       generation.exchange));
  tracker_->SetStateBytes(WeightBytes() + executor_.sum_bytes() + optimizer_.moment_bytes());
  const int64_t workers = generation.rank_info.workers;
  tracker_->SetPlannedBytes(lanes_.PlannedBytes(
      {workers, generation.exchange != nullptr && generation.exchange->PlaceOfSum(0).has_value()}));
  std::vector<Range> shards = takes_whole_steps ? std::vector<Range>() : balancer.shard_ranges();
  if (setup_.program.chains()) {
    const int64_t total = shards.back().end;
    for (int64_t rank = 0; rank < workers; ++rank)
      shards[rank] = {0, RankInfo{rank, workers, {}, true}.OwnShards(total).count};
  }
  tracker_->ShowAssignment(shards);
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
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  const int64_t own_batches = generation.rank_info.EvalBatches(batch_schedule).size();
  const bool shows =
      generation.rank_info.rank == 0 && job::IsTracked(setup_.spec) && own_batches > 0;
  examples_.Start({0, shows ? batch_schedule.EvalBatch(own_batches - 1).end : 0});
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
                   GenerateSample(setup_, lanes_.backend(), lanes_.model_state()));
  if (!sample) return absl::OkStatus();
  v1::JobEvent event;
  (*event.mutable_sample() = *sample).set_steps(steps_);
  observer_.OnEvent(event);
  return absl::OkStatus();
}

absl::Status TrainLoop::CheckAndSaveIfDue(const Generation& generation) {
  const bool overdue = Seconds(Now() - last_save_) >= setup_.spec.checkpoint().every_seconds();
  bool due = generation.only_save ||
             (saved_at_ != steps_ && (overdue || tracker_->OutOfPatience() ||
                                      setup_.batch_schedule.CheckpointsAt(steps_)));
  const v1::Evaluation& evaluation = tracker_->progress().eval();
  const job::Objective objective = job::BestBy(setup_.spec, evaluation);
  const double score = objective.ScoreOf(evaluation);
  const bool beats_earlier =
      generation.best.best_by() != objective.metric || score > generation.best.score();
  bool best = tracker_->evaluated_at() == steps_ && beats_earlier && score > best_score_;
  const bool in_parts = SavesInParts(generation);
  if (in_parts) {
    // Rank 0's clock decides for all.
    ASSIGN_OR_RETURN(const std::vector<double> all,
                     generation.exchange->Gather({{due ? 1. : 0., best ? 1. : 0.}},
                                                 2 * generation.rank_info.workers));
    due = all[0] == 1;
    best = all[1] == 1;
  }
  const bool saves = (in_parts || generation.rank_info.rank == 0) && (due || best);
  // A feed that has gone is one reason to save.
  const bool loads = !generation.only_save || !setup_.spec.data().feed();
  RETURN_IF_ERROR(checker_.CheckIfDue(PeersOf(generation), steps_, saves, loads));
  if (!saves) return absl::OkStatus();

  const Stopwatch span({Activity::kCheckpoint, "write checkpoint"});
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(steps_));
  }
  if (in_parts) {
    RETURN_IF_ERROR(SavePart(generation, !due));
  } else {
    Save(!due);
  }
  saved_in_parts_ = in_parts;
  if (due) saved_at_ = steps_;
  if (best) best_score_ = score;
  last_save_ = Now();
  return absl::OkStatus();
}

}  // namespace lockstep::train
