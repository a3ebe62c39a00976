#include "server/session.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "job/recipe.h"
#include "ops/core/formats.h"
#include "ops/core/host_backend.h"
#include "ops/cpu/backend.h"
#include "sync/exchange.h"

namespace lockstep::server {

SessionMetrics::SessionMetrics(telemetry::Metrics& metrics)
    : received_bytes(metrics.NewCounter("server_received_bytes_total",
                                        "Bytes of tensors received from workers.")),
      sent_bytes(
          metrics.NewCounter("server_sent_bytes_total", "Bytes of tensors sent to workers.")),
      update_seconds(metrics.NewTimer("server_update_seconds",
                                      "Time to sum and apply one step's gradients.")) {}

RetainedState::RetainedState(int threads) : backend(ops::cpu::NewBackend(threads)) {}

Session::Session(v1::Task task, std::shared_ptr<RetainedState> retained, SessionMetrics metrics)
    : task_(std::move(task)),
      asynchronous_(job::IsAsynchronous(task_.spec())),
      needs_norm_(job::UpdateRuleOf(task_.spec()).needs_norm()),
      retained_(std::move(retained)),
      metrics_(metrics),
      members_(task_.workers()) {}

absl::Status Session::Admit(int rank, Stream& stream) {
  const std::scoped_lock lock(retained_->mutex);
  RETURN_IF_ERROR(ended_);
  if (rank < 0 || rank >= task_.workers() || members_[rank].joined) {
    return BadInput("rank ", rank, " is taken, or not one of the job's");
  }
  members_[rank].joined = true;
  members_[rank].stream = &stream;
  return absl::OkStatus();
}

absl::Status Session::Dismiss(int rank, const absl::Status& cause) {
  const std::scoped_lock lock(retained_->mutex);
  members_[rank].stream = nullptr;
  ended_.Update(cause);
  changed_.notify_all();
  return ended_;
}

void Session::Close() {
  const std::scoped_lock lock(retained_->mutex);
  ended_.Update(absl::AbortedError("the generation is over"));
  for (const Member& member : members_) {
    if (member.stream != nullptr) member.stream->Cancel();
  }
  changed_.notify_all();
}

absl::Status Session::Await(std::unique_lock<std::mutex>& lock, int rank,
                            const std::function<bool()>& ready) {
  const Instant deadline = Now() + ops::kLongestWait;
  const auto over = [&] { return !ended_.ok() || ready(); };
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100), over)) {
    if (members_[rank].stream->cancelled()) {
      ended_ = absl::AbortedError(absl::StrCat("the parameter server lost worker ", rank));
    }
    if (Now() > deadline) ended_ = absl::AbortedError("the parameter server waited for 6 hours");
  }
  return ended_;
}

absl::Status Session::When(int rank, const std::function<bool(const Slice*)>& ready,
                           const std::function<absl::Status(std::shared_ptr<Slice>&)>& body) {
  std::unique_lock lock(retained_->mutex);
  RETURN_IF_ERROR(Await(lock, rank, [&] { return ready(retained_->slice.get()); }));
  return body(retained_->slice);
}

absl::Status Session::Timed(int64_t step, const std::function<absl::Status()>& update) {
  const Stopwatch span({.activity = Activity::kUpdate, .name = "update", .step = step}, nullptr,
                       retained_->tracer);
  has_stepped_ = true;
  const Instant start = Now();
  ended_.Update(update());
  metrics_.update_seconds.Observe(Seconds(Now() - start));
  changed_.notify_all();
  return ended_;
}

std::vector<const GradientPush*> Session::TakePushes() {
  complete_pushes_ = 0;
  std::vector<const GradientPush*> pushes;
  for (Member& member : members_) {
    member.push_complete = false;
    pushes.push_back(&member.pushed);
  }
  return pushes;
}

absl::StatusOr<GradientPush*> Session::Buffers(int rank) {
  const std::scoped_lock lock(retained_->mutex);
  if (members_[rank].push_complete) return BadInput("a push came before the last one was applied");
  return &members_[rank].pushed;
}

absl::Status Session::AddToChain(int rank, const v1::Push& push, const v1::Piece& piece,
                                 size_t number, std::span<const float> values) {
  std::unique_lock lock(retained_->mutex);
  auto& sums = members_[0].pushed.sums;
  if (sums.empty()) {
    ASSIGN_OR_RETURN(auto sum,
                     retained_->backend->Allocate(4 * retained_->slice->segments().size()));
    sums.push_back(std::move(sum));
  }
  float* const sum = sums[0]->address().As<float>() + piece.begin();
  turns_.resize(std::max(turns_.size(), number + 1));
  RETURN_IF_ERROR(Await(lock, rank, [&] { return turns_[number] == piece.sum(); }));
  // No other stream touches these floats until the turn passes.
  lock.unlock();
  {
    const ops::FlushDenormals flush;
    ops::AddNumbers({values.data()}, {piece.sum() == 0 ? nullptr : sum}, {sum}, std::ssize(values));
  }
  lock.lock();
  turns_[number] = (piece.sum() + 1) % push.shards();
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::byte>> Session::CompletePush(int rank, const v1::Push& push) {
  std::unique_lock lock(retained_->mutex);
  RETURN_IF_ERROR(ended_);
  if (!retained_->slice) return BadInput("a push came before the slice was loaded");
  Slice& slice = *retained_->slice;
  const bool fresh = !slice.HasApplied(push.step());
  if (asynchronous_) {
    if (fresh && !needs_norm_) {
      RETURN_IF_ERROR(
          Timed(push.step(), [&] { return slice.Step(push, {{&members_[rank].pushed}}); }));
    }
    return std::vector<std::byte>();
  }

  if (push.step() != slice.complete() - int64_t{!fresh}) {
    return BadInput("a push for step ", push.step(), " came at step ", slice.complete());
  }
  members_[rank].push_complete = fresh;
  if (fresh && ++complete_pushes_ == task_.workers()) {
    if (needs_norm_) {
      ended_.Update(slice.AddUp(TakePushes()));
      added_step_ = push.step();
      changed_.notify_all();
    } else {
      RETURN_IF_ERROR(Timed(push.step(), [&] { return slice.Step(push, TakePushes()); }));
    }
  }
  if (!needs_norm_) return std::vector<std::byte>();
  RETURN_IF_ERROR(Await(lock, rank, [&] { return !fresh || added_step_ == push.step(); }));
  return std::vector(slice.squares().begin(), slice.squares().end());
}

absl::Status Session::Scale(int rank, const v1::Push& push, const ops::GradientScaling& scaling) {
  const std::scoped_lock lock(retained_->mutex);
  RETURN_IF_ERROR(ended_);
  Slice& slice = *retained_->slice;
  // The workers of a synchronous step all send the same verdict, and the first one counts.
  if (slice.HasApplied(push.step())) return absl::OkStatus();
  return Timed(push.step(), [&] {
    return asynchronous_ ? slice.Step(push, {{&members_[rank].pushed}}, scaling)
                         : slice.StepWithSum(push, scaling);
  });
}

double Session::SquaredNorm() {
  const std::scoped_lock lock(retained_->mutex);
  return has_stepped_ && ended_.ok() ? retained_->slice->SquaredNorm() : 0;
}

int64_t Session::Claim(Range steps) {
  const std::scoped_lock lock(retained_->mutex);
  next_claim_ = std::max(next_claim_, steps.begin);
  return next_claim_ < steps.end ? next_claim_++ : steps.end;
}

absl::StatusOr<std::vector<double>> Session::Gather(int rank, std::vector<double> values) {
  std::unique_lock lock(retained_->mutex);
  members_[rank].gathered = std::move(values);
  const int64_t earlier = gathers_;
  if (++gatherers_ == task_.workers()) {
    gatherers_ = 0;
    ++gathers_;
    gathered_.clear();
    for (const Member& member : members_) {
      gathered_.insert(gathered_.end(), member.gathered.begin(), member.gathered.end());
    }
    changed_.notify_all();
  }
  absl::Status status = Await(lock, rank, [&] { return gathers_ > earlier; });
  // A worker may leave as soon as it has the last answer, and the others still get theirs.
  if (gathers_ == earlier) return status;
  return gathered_;
}

}  // namespace lockstep::server
