#include "train/loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <absl/strings/str_join.h>

#include "job/recipe.h"
#include "sync/state_transfer.h"

namespace lockstep::train {
namespace {

SpotChecker::Peers PeersOf(const Generation& generation) {
  return {generation.rank_info.workers, generation.ticket, generation.exchange, generation.stop};
}

}  // namespace

TrainLoop::TrainLoop(const Setup& setup, Observer& observer, std::unique_ptr<TrainState> state)
    : setup_(setup),
      observer_(observer),
      state_(std::move(state)),
      lanes_(state_->lanes()),
      tracker_(state_->tracker()),
      executor_(setup, lanes_, state_->optimizer()),
      checker_(setup, lanes_, state_->optimizer(), executor_),
      validator_(setup, *state_, observer),
      checkpointer_(setup, *state_, observer) {}

absl::StatusOr<std::unique_ptr<TrainLoop>> TrainLoop::Create(
    const Setup& setup, ops::Backend& backend, Observer& observer, const Origin& origin,
    const std::string& build, std::optional<int64_t> memory_bytes) {
  ASSIGN_OR_RETURN(auto state,
                   TrainState::Create(setup, backend, observer, origin, build, memory_bytes));
  return std::unique_ptr<TrainLoop>(new TrainLoop(setup, observer, std::move(state)));
}

absl::StatusOr<StepMetrics> TrainLoop::StepAlone() {
  if (!std::exchange(alone_, true)) {
    RETURN_IF_ERROR(state_->TakeSlice({}));
    RETURN_IF_ERROR(executor_.AssignRank(RankInfo(), nullptr));
    executor_.Expect({steps(), setup_.batch_schedule.steps()});
  }
  RETURN_IF_ERROR(executor_.Step(steps()));
  ASSIGN_OR_RETURN(const StepMetrics metrics, tracker_.LatestMetrics());
  state_->set_steps(steps() + 1);
  tracker_.MoveTo(steps(), metrics);
  RETURN_IF_ERROR(state_->hash_chain().Reach(steps()));
  return metrics;
}

absl::Status TrainLoop::Rewind() {
  alone_ = false;
  return state_->Rewind();
}

absl::Status TrainLoop::Run(const Generation& generation) {
  alone_ = false;
  absl::Status status = RunGeneration(generation);
  if (disagreement()) return status;
  // A loss that is not finite matters more than whatever came after it.
  RETURN_IF_ERROR(tracker_.EndInterval());
  return status;
}

absl::Status TrainLoop::RunGeneration(const Generation& generation) {
  const job::BatchSchedule& batch_schedule = setup_.batch_schedule;
  sync::ResumePoint resume_point = {steps(), steps()};
  RETURN_IF_ERROR(state_->TakeSlice(generation.rank_info));
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(checker_.CompareBeforeJoining(PeersOf(generation),
                                                  state_->torn() ? SpotChecker::kTorn : steps()));
    ASSIGN_OR_RETURN(resume_point, state_->Join(generation.rank_info, *generation.exchange));
  }
  if (state_->torn()) return sync::TornState();
  checkpointer_.BeginGeneration();
  RETURN_IF_ERROR(tracker_.Open(steps(), generation.rank_info, generation.exchange));
  ShardBalancer balancer(setup_, generation.rank_info);
  meter_ = {};
  RETURN_IF_ERROR(AssignRank(generation, balancer));
  if (steps() < resume_point.reached) {
    RETURN_IF_ERROR(TakeSteps(generation, resume_point.reached));
  }

  Profiler profiler(generation.trace, {steps(), batch_schedule.steps()}, generation.rank_info,
                    generation.exchange, generation.node_names);
  while (true) {
    RETURN_IF_ERROR(validator_.EvaluateIfDue(generation));
    RETURN_IF_ERROR(CheckAndSaveIfDue(generation));
    const bool done = generation.only_save || steps() == batch_schedule.steps();
    RETURN_IF_ERROR(TraceIfDue(profiler, done || tracker_.OutOfPatience()));
    ASSIGN_OR_RETURN(const bool reassigned,
                     balancer.Sync(generation.exchange, executor_.shard_seconds(), meter_.Means()));
    ShowStepTimes(generation, balancer.times());
    if (done) return Finish(generation);
    if (tracker_.OutOfPatience()) {
      observer_.Note(absl::StrCat("stopping early: no improvement since step ",
                                  tracker_.progress().improved_at()));
      return Finish(generation);
    }
    RETURN_IF_ERROR(StopIfDrained(generation));
    if (reassigned) {
      RETURN_IF_ERROR(AssignRank(generation, balancer));
      observer_.Note("by their speeds, the workers now carry " +
                     absl::StrJoin(tracker_.progress().shards_by_worker(), " + ") + " shards");
    }
    const int64_t end =
        std::min({steps() + balancer.interval(), batch_schedule.NextSyncPoint(steps()),
                  profiler.NextSyncPoint(steps())});
    RETURN_IF_ERROR(TakeInterval(generation, end, balancer));
  }
}

absl::Status TrainLoop::CheckAndSaveIfDue(const Generation& generation) {
  ASSIGN_OR_RETURN(const auto decision, checkpointer_.Decide(generation));
  // A feed that has gone is one reason to save.
  const bool loads = !generation.only_save || !setup_.spec.data().feed();
  RETURN_IF_ERROR(checker_.CheckIfDue(PeersOf(generation), steps(), decision.has_value(), loads));
  return decision ? checkpointer_.Save(generation, *decision) : absl::OkStatus();
}

absl::Status TrainLoop::Finish(const Generation& generation) {
  if (state_->optimizer().average() != nullptr && generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(steps()));
  }
  if (!state_->hash_chain().enabled()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::StateHash tip, state_->hash_chain().Tip(steps()));
  tracker_.SetStateHash(tip.link());
  observer_.OnProgress(tracker_.progress());
  return absl::OkStatus();
}

absl::Status TrainLoop::TakeInterval(const Generation& generation, int64_t end,
                                     ShardBalancer& balancer) {
  const int64_t count = end - steps();
  const Instant start = Now();
  if (absl::Status status = TakeSteps(generation, end); !status.ok()) {
    // A worker whose memory has failed is likelier than most to make the loss NaN.
    if (status == tracker_.divergence())
      checker_.CheckIfDue(PeersOf(generation), steps(), true, true).IgnoreError();
    return status;
  }
  balancer.AfterInterval(count, Now() - start);
  if (generation.rank_info.rank != 0 || !job::IsTracked(setup_.spec)) return absl::OkStatus();
  return measuring_.RunIfDue([&]() -> absl::Status {
    ASSIGN_OR_RETURN(double norm, executor_.GradientNorm());
    if (const v1::LossScale& loss = tracker_.progress().loss_scale(); loss.scale() > 0) {
      // The step had another scale if that has just changed.
      norm = loss.clean_steps() > 0 ? norm / loss.scale() : NAN;
    }
    if (std::isfinite(norm)) tracker_.SetGradientNorm(norm);
    return absl::OkStatus();
  });
}

void TrainLoop::ShowStepTimes(const Generation& generation, std::vector<v1::StepTimes> times) {
  if (!job::IsTracked(setup_.spec) || times[0].compute() == 0) return;
  for (size_t rank = 0; rank < times.size(); ++rank) {
    times[rank].set_worker(generation.rank_info.NameOf(rank, generation.node_names));
  }
  tracker_.SetStepTimes(times);
}

int64_t TrainLoop::WeightBytes() const {
  return lanes_.state().layout.bytes() +
         BaseBytes(setup_.program, lanes_.model_state().base_types());
}

absl::Status TrainLoop::TraceIfDue(Profiler& profiler, bool last) {
  ASSIGN_OR_RETURN(std::optional<Profiler::Trace> trace, profiler.AtSyncPoint(steps(), last));
  if (!trace) return absl::OkStatus();
  const std::string lanes = " in " + Count(lanes_.count(), "lane");
  for (const auto& [name, bytes] : std::initializer_list<std::pair<std::string, int64_t>>{
           {"weights and statistics", WeightBytes() + lanes_.packed_bytes()},
           {"optimizer moments", state_->optimizer().moment_bytes()},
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
  tracker_.SetStateBytes(WeightBytes() + executor_.sum_bytes() +
                         state_->optimizer().moment_bytes());
  const int64_t workers = generation.rank_info.workers;
  tracker_.SetPlannedBytes(lanes_.PlannedBytes(
      {workers, generation.exchange != nullptr && generation.exchange->PlaceOfSum(0).has_value()}));
  std::vector<Range> shards = takes_whole_steps ? std::vector<Range>() : balancer.shard_ranges();
  if (setup_.program.chains()) {
    const int64_t total = shards.back().end;
    for (int64_t rank = 0; rank < workers; ++rank)
      shards[rank] = {0, RankInfo{rank, workers, {}, true}.OwnShards(total).count};
  }
  tracker_.ShowAssignment(shards);
  if (!takes_whole_steps) executor_.Expect({steps(), setup_.batch_schedule.steps()});
  return absl::OkStatus();
}

absl::Status TrainLoop::TakeSteps(const Generation& generation, int64_t end) {
  meter_.Start(generation.exchange);
  if (generation.exchange != nullptr && generation.exchange->dispatcher() != nullptr) {
    RETURN_IF_ERROR(TakeClaimedSteps(generation, end));
  }
  while (steps() < end) {
    RETURN_IF_ERROR(executor_.Step(steps(), generation.stop));
    const Duration data_wait = executor_.TakeDataWait();
    state_->set_steps(steps() + 1);
    RETURN_IF_ERROR(tracker_.AfterSteps(steps(), data_wait));
    RETURN_IF_ERROR(state_->hash_chain().Reach(steps()));
    meter_.Lap(steps() - 1, executor_.samples(), data_wait);
  }
  tracker_.SetStateHash(state_->hash_chain().link());
  const v1::WorkerStats worker_stats = meter_.TakeWorkerStats();
  if (job::IsTracked(setup_.spec)) observer_.OnWorkerStats(worker_stats);
  return tracker_.EndInterval();
}

absl::Status TrainLoop::TakeClaimedSteps(const Generation& generation, int64_t end) {
  sync::Dispatcher& dispatcher = *generation.exchange->dispatcher();
  const auto claim = [&] {
    absl::StatusOr<int64_t> step = dispatcher.Claim({steps(), end});
    if (step.ok() && *step < end) executor_.Expect({*step, *step + 1});
    return step;
  };
  int64_t taken = 0;
  Duration data_wait{};
  const auto refresh = [&](int64_t at_least) -> absl::Status {
    ASSIGN_OR_RETURN(taken, dispatcher.Refresh(at_least));
    return tracker_.AfterSteps(taken, data_wait);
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
  state_->set_steps(end);
  return absl::OkStatus();
}

}  // namespace lockstep::train
