#include "server/session.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "job/recipe.h"
#include "rpc/chunks.h"

namespace lockstep::server {
namespace {

// Heartbeats find dead workers long before. This only bounds the wait for one that lives but hangs.
constexpr std::chrono::hours kRoundTimeout(6);
constexpr int64_t kMaxFloats = int64_t{1} << 40;
constexpr int64_t kMaxGathered = 1 << 26;

bool Within(int64_t value, int64_t low, int64_t high) { return low <= value && value <= high; }

}  // namespace

SessionMetrics::SessionMetrics(telemetry::Metrics& metrics)
    : received_bytes(metrics.NewCounter("server_received_bytes_total", "Values from workers.")),
      sent_bytes(metrics.NewCounter("server_sent_bytes_total", "Values to workers.")),
      update_seconds(metrics.NewTimer("server_update_seconds", "Adding and applying one step.")) {}

// The protocol, from the side of one stream's thread.
class Session::Conversation {
 public:
  Conversation(Session& session, int rank, Stream& stream)
      : session_(session), rank_(rank), me_(session.members_[rank]), stream_(stream) {}

  absl::Status Run(const v1::Join& join) {
    RETURN_IF_ERROR(Join(join));
    while (true) {
      RETURN_IF_ERROR(Read(me_.header));
      if (!me_.header.has_push() && !me_.header.has_gather()) {
        return BadInput("expected a Push or a Gather");
      }
      RETURN_IF_ERROR(me_.header.has_push() ? Push(me_.header.push())
                                            : Gather(me_.header.gather()));
    }
  }

 private:
  absl::Status Join(const v1::Join& join) {
    *me_.header.mutable_join() = join;
    if (rank_ == 0) {
      const ops::StateSegments segments = {join.parameters(), join.statistics(), join.figures()};
      for (const int64_t size : {segments.parameters, segments.statistics, segments.figures}) {
        if (!Within(size, 0, kMaxFloats)) return BadInput("the slice has an impossible size");
      }
      const ops::Update update = {job::UpdateRuleOf(session_.task_.spec().optimizer()), segments};
      ASSIGN_OR_RETURN(session_.slice_, Slice::Create(update, session_.threads_));
      RETURN_IF_ERROR(ReceiveSlice(session_.slice_->state()));
    }
    RETURN_IF_ERROR(session_.Meet(stream_));
    return Write({});
  }

  absl::Status Push(const v1::Push& push) {
    const Slice& slice = *session_.slice_;
    if (push.step() != slice.steps()) {
      return BadInput("a push for step ", push.step(), " came at step ", slice.steps());
    }
    if (!Within(push.shards(), 1, job::kMaxShards) || !Within(push.end_shard(), 0, push.shards()) ||
        !Within(push.first_shard(), 0, push.end_shard())) {
      return BadInput("a push names shards that the step does not have");
    }
    Delivery& delivery = me_.delivery;
    delivery.shards = push.shards();
    delivery.hand = {push.first_shard(), push.end_shard()};
    const size_t count = ops::Subtrees(delivery.shards, delivery.hand).size();
    for (size_t i = 0; i < count; ++i) {
      if (i == delivery.sums.size()) {
        ASSIGN_OR_RETURN(delivery.sums.emplace_back(), slice.backend().Allocate(slice.bytes()));
      }
      RETURN_IF_ERROR(ReceiveSlice(delivery.sums[i]->address()));
    }
    RETURN_IF_ERROR(session_.Meet(stream_));
    return Send(slice.bytes(), [&](int64_t offset, auto chunk) {
      return slice.backend().Download(slice.state() + offset, chunk);
    });
  }

  absl::Status Gather(const v1::Gather& gather) {
    if (!Within(gather.values(), 0, kMaxGathered)) return BadInput("a gather is too large");
    me_.gathered.resize(gather.values());
    RETURN_IF_ERROR(
        Receive(gather.values() * 4, rpc::IntoMemory(ops::WritableBytesOf(me_.gathered))));
    RETURN_IF_ERROR(session_.Meet(stream_));
    const std::span<const std::byte> all = ops::BytesOf(session_.gathered_);
    return Send(std::ssize(all), rpc::FromMemory(all));
  }

  absl::Status ReceiveSlice(ops::Address to) {
    const Slice& slice = *session_.slice_;
    return Receive(slice.bytes(), [&](int64_t offset, auto chunk) {
      return slice.backend().Upload(chunk, to + offset);
    });
  }

  template <class Take>
  absl::Status Receive(int64_t bytes, const Take& take) {
    RETURN_IF_ERROR(
        rpc::ReceiveChunks(bytes, incoming_, std::bind_front(&Conversation::Read, this), take));
    session_.metrics_.received_bytes.Increment(static_cast<double>(bytes));
    return absl::OkStatus();
  }

  template <class Fill>
  absl::Status Send(int64_t bytes, const Fill& fill) {
    RETURN_IF_ERROR(
        rpc::SendChunks(bytes, outgoing_, fill, std::bind_front(&Conversation::Write, this)));
    session_.metrics_.sent_bytes.Increment(static_cast<double>(bytes));
    return absl::OkStatus();
  }

  absl::Status Read(v1::ExchangeRequest& request) {
    return stream_.Read(request) ? absl::OkStatus() : Lost();
  }

  absl::Status Write(const v1::ExchangeResponse& response) {
    return stream_.Write(response) ? absl::OkStatus() : Lost();
  }

  absl::Status Lost() const {
    return absl::AbortedError(absl::StrCat("the parameter server lost worker ", rank_));
  }

  Session& session_;
  const int rank_;
  Member& me_;
  Stream& stream_;
  v1::ExchangeRequest incoming_;
  v1::ExchangeResponse outgoing_;
};

Session::Session(v1::Task task, int threads, SessionMetrics metrics)
    : task_(std::move(task)), threads_(threads), metrics_(metrics), members_(task_.workers()) {}

absl::Status Session::Admit(const v1::Join& join, Stream& stream) {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(ended_);
  if (!Within(join.rank(), 0, task_.workers() - 1) || members_[join.rank()].joined) {
    return BadInput("rank ", join.rank(), " is taken, or not one of the job's");
  }
  members_[join.rank()].joined = true;
  members_[join.rank()].stream = &stream;
  return absl::OkStatus();
}

absl::Status Session::Serve(const v1::Join& join, Stream& stream) {
  RETURN_IF_ERROR(Admit(join, stream));
  const absl::Status status = Conversation(*this, join.rank(), stream).Run(join);
  const std::scoped_lock lock(mutex_);
  members_[join.rank()].stream = nullptr;
  ended_.Update(status);
  met_.notify_all();
  return ended_;
}

void Session::Close() {
  const std::scoped_lock lock(mutex_);
  ended_.Update(absl::AbortedError("the generation is over"));
  for (const Member& member : members_) {
    if (member.stream != nullptr) member.stream->Cancel();
  }
  met_.notify_all();
}

absl::Status Session::Meet(const Stream& stream) {
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(ended_);
  if (++arrived_ == task_.workers()) {
    ended_ = FinishRound();
    if (ended_.ok()) ++rounds_;
    arrived_ = 0;
    absl::Status status = ended_;
    lock.unlock();
    met_.notify_all();
    return status;
  }
  const int64_t round = rounds_;
  const Instant deadline = Now() + kRoundTimeout;
  const auto over = [&] { return rounds_ > round || !ended_.ok(); };
  while (!met_.wait_for(lock, std::chrono::milliseconds(100), over)) {
    if (stream.cancelled()) ended_ = absl::AbortedError("the parameter server lost a worker");
    if (Now() > deadline) {
      ended_ = absl::AbortedError(absl::StrCat("the parameter server waited 6 hours for ",
                                               Count(task_.workers() - arrived_, "worker")));
    }
  }
  // A worker may leave as soon as the last round is done, and the others still get their answers.
  return rounds_ > round ? absl::OkStatus() : ended_;
}

absl::Status Session::CheckJoinsAgree() const {
  const v1::Join& first = members_[0].header.join();
  for (const Member& member : members_) {
    const v1::Join& join = member.header.join();
    for (const auto& [name, value] : first.traits()) {
      const auto other = join.traits().find(name);
      if (other != join.traits().end() && other->second == value) continue;
      return absl::FailedPreconditionError(
          absl::StrCat("workers 0 and ", join.rank(), " differ in their ", name,
                       ", so the weights would depend ", "on who computed what: ", value, ", and ",
                       other == join.traits().end() ? "" : other->second));
    }
    if (join.parameters() != first.parameters() || join.statistics() != first.statistics() ||
        join.figures() != first.figures()) {
      return BadInput("the workers disagree on the slice's size");
    }
  }
  return absl::OkStatus();
}

absl::Status Session::FinishRound() {
  const v1::ExchangeRequest& header = members_[0].header;
  const auto agrees = [&](const Member& m) {
    return m.header.header_case() == header.header_case();
  };
  if (!std::ranges::all_of(members_, agrees)) return BadInput("the workers are out of step");
  if (header.has_join()) return CheckJoinsAgree();
  if (header.has_gather()) {
    gathered_.clear();
    for (const Member& member : members_) {
      gathered_.insert(gathered_.end(), member.gathered.begin(), member.gathered.end());
    }
    if (std::ssize(gathered_) == header.gather().total_values()) return absl::OkStatus();
    return BadInput("the workers disagree on the size of a gather");
  }
  const Instant start = Now();
  std::vector<const Delivery*> deliveries;
  deliveries.reserve(members_.size());
  for (const Member& member : members_) deliveries.push_back(&member.delivery);
  RETURN_IF_ERROR(slice_->Step(header.push().learning_rate(), deliveries));
  metrics_.update_seconds.Observe(Seconds(Now() - start));
  return absl::OkStatus();
}

}  // namespace lockstep::server
