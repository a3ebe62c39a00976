#include "server/stream_handler.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "job/averaging.h"
#include "job/recipe.h"
#include "rpc/chunks.h"
#include "sync/compression.h"
#include "telemetry/trace_part.h"

namespace lockstep::server {
namespace {

constexpr int64_t kMaxFloats = int64_t{1} << 40;
constexpr int64_t kMaxGathered = 1 << 26;
constexpr int64_t kMaxSpans = 1 << 20;

bool Within(int64_t value, int64_t low, int64_t high) { return low <= value && value <= high; }

absl::Status Decode(v1::Encoding encoding, const absl::Cord& bytes, std::span<float> values) {
  if (encoding == v1::ENCODING_UNSPECIFIED && bytes.size() == values.size_bytes()) {
    return rpc::TakeChunk(bytes, 0, rpc::IntoMemory(std::as_writable_bytes(values)));
  }
  return sync::Decode(encoding, std::string(bytes), values);
}

class StreamHandler {
 public:
  StreamHandler(Session& session, const v1::Join& join, Stream& stream)
      : session_(session),
        spec_(session.task().spec()),
        rank_(join.rank()),
        segments_{join.parameters(), join.statistics(), join.metrics(), join.packed()},
        stream_(stream) {}

  absl::Status Run() {
    for (const int64_t size : {segments_.parameters, segments_.statistics, segments_.metrics}) {
      if (!Within(size, 0, kMaxFloats)) return BadInput("the slice has an impossible size");
    }
    const auto [first, end] = segments_.packed_range();
    if (!Within(first, 0, end) || (first < end && (first | end) % ops::kScaledBlock != 0)) {
      return BadInput("the packed weights are not whole blocks of the slice");
    }
    RETURN_IF_ERROR(SendVersion());
    for (v1::ExchangeRequest request;;) {
      RETURN_IF_ERROR(Read(request));
      RETURN_IF_ERROR(Answer(request));
    }
  }

 private:
  absl::Status Answer(const v1::ExchangeRequest& request) {
    if (request.has_load()) return Load(request.load());
    if (request.has_push()) return Push(request.push());
    if (request.has_pull()) return Pull(request.pull());
    if (request.has_gather()) return Gather(request.gather());
    if (request.has_query()) return Query(request.query());
    if (!request.has_claim()) return BadInput("a message came out of turn");
    v1::ExchangeResponse response;
    response.set_claimed_step(session_.Claim({request.claim().begin(), request.claim().end()}));
    return Write(response);
  }

  absl::Status WithSlice(const std::function<absl::Status(std::shared_ptr<Slice>&)>& body) {
    return session_.When(rank_, [](const Slice*) { return true; }, body);
  }

  absl::Status CheckFits(const Slice* slice) const {
    if (slice != nullptr && slice->segments() == segments_) return absl::OkStatus();
    return BadInput("the server has no slice of that size");
  }

  absl::Status SendVersion() {
    v1::ExchangeResponse response;
    RETURN_IF_ERROR(WithSlice([&](const auto& slice) {
      if (slice) *response.mutable_version() = slice->version();
      return absl::OkStatus();
    }));
    return Write(response);
  }

  absl::Status Load(const v1::Load& load) {
    if (rank_ != 0 || pushed_) return BadInput("a Load came out of turn");
    std::shared_ptr<Slice> loaded;
    const bool keeps_previous =
        session_.task().server_addresses_size() > 1 && !job::IsAsynchronous(spec_);
    RETURN_IF_ERROR(WithSlice([&](auto&) -> absl::Status {
      ops::Update update = {job::UpdateRuleOf(spec_), segments_};
      update.rule.replaces_statistics = job::IsAsynchronous(spec_);
      ASSIGN_OR_RETURN(
          loaded, Slice::Create(backend(), update, load, keeps_previous, job::AveragingOf(spec_)));
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(Receive(loaded->state()));
    for (const ops::FlatBuffer& moment : loaded->moments()) RETURN_IF_ERROR(Receive(moment));
    RETURN_IF_ERROR(WithSlice([&](auto& slice) {
      slice = std::move(loaded);
      return absl::OkStatus();
    }));
    return SendVersion();
  }

  absl::Status Push(const v1::Push& push) {
    if (!Within(push.shards(), 1, job::kMaxShards) || !Within(push.end_shard(), 0, push.shards()) ||
        !Within(push.first_shard(), 0, push.end_shard())) {
      return BadInput("a push names shards that the step does not have");
    }
    if (!std::exchange(pushed_, true)) {
      RETURN_IF_ERROR(WithSlice([&](const auto& slice) { return CheckFits(slice.get()); }));
    }
    ASSIGN_OR_RETURN(GradientPush * pushed, session_.Buffers(rank_));
    // A chain's sum is one leaf, and rank 0 has it.
    pushed->shards = push.chained() ? 1 : push.shards();
    pushed->shard_range =
        push.chained() ? Range{std::min(rank_, 1), 1} : Range{push.first_shard(), push.end_shard()};
    tracer_.SetRoom(std::clamp<int64_t>(push.trace_room(), 0, kMaxSpans));
    step_ = push.step();
    RETURN_IF_ERROR(push.chained() ? ReceiveChain(push, *pushed) : ReceiveSums(*pushed));
    ASSIGN_OR_RETURN(const std::vector<std::byte> squares, session_.CompletePush(rank_, push));
    if (!session_.needs_norm()) return absl::OkStatus();
    RETURN_IF_ERROR(Send(std::ssize(squares), rpc::FromMemory(squares)));
    RETURN_IF_ERROR(Read(incoming_));
    const v1::Scale& scale = incoming_.scale();
    const auto& next = scale.loss_scaler();
    if (next.size() != ops::kLossScalerWords) return BadInput("expected a Scale");
    return session_.Scale(rank_, push, {scale.factor(), scale.skip(), {next[0], next[1], next[2]}});
  }

  absl::Status ReceiveChain(const v1::Push& push, const GradientPush& pushed) {
    const Stopwatch transfer(TransferSpan("receive push"), nullptr, tracer_);
    std::vector<float> values;
    int64_t shard = -1;
    for (size_t number = 0;; ++number) {
      RETURN_IF_ERROR(Read(incoming_));
      const v1::Piece& piece = incoming_.piece();
      if (incoming_.has_piece() && piece.end() == 0) break;
      if (!Within(piece.sum(), 0, push.shards() - 1) || !Within(piece.end(), 1, segments_.size()) ||
          !Within(piece.end() - piece.begin(), 1, std::min(piece.end(), rpc::kChunkBytes / 4))) {
        return BadInput("expected a Piece that lies within the push");
      }
      if (std::exchange(shard, piece.sum()) != piece.sum()) number = 0;
      values.resize(piece.end() - piece.begin());
      RETURN_IF_ERROR(Decode(piece.encoding(), incoming_.chunk(), values));
      session_.metrics().received_bytes.Increment(static_cast<double>(incoming_.chunk().size()));
      RETURN_IF_ERROR(session_.AddToChain(rank_, push, piece, number, values));
    }
    return rank_ == 0 && pushed.sums.empty() ? BadInput("a chain lacks its first shard")
                                             : absl::OkStatus();
  }

  absl::Status ReceiveSums(GradientPush& pushed) {
    const int64_t count = std::ssize(ops::Subtrees(pushed.shards, pushed.shard_range));
    const int64_t floats = segments_.size();
    while (std::ssize(pushed.sums) < count) {
      ASSIGN_OR_RETURN(auto buffer, backend().Allocate(floats * 4));
      pushed.sums.push_back(std::move(buffer));
    }
    std::optional<Stopwatch> transfer;
    for (int64_t due = count * floats; due > 0;) {
      RETURN_IF_ERROR(Read(incoming_));
      if (!transfer) transfer.emplace(TransferSpan("receive push"), nullptr, tracer_);
      transfer->span().receives =
          ArrowId(telemetry::Arrow::kPush, step_, rank_, session_.task().rank());
      transfer->span().amount += std::ssize(incoming_.chunk());
      const v1::Piece& piece = incoming_.piece();
      if (!Within(piece.sum(), 0, count - 1) || !Within(piece.end(), 1, floats) ||
          !Within(piece.begin(), 0, piece.end() - 1)) {
        return BadInput("expected a Piece that lies within the push");
      }
      const std::span values(pushed.sums[piece.sum()]->address().As<float>() + piece.begin(),
                             piece.end() - piece.begin());
      RETURN_IF_ERROR(Decode(piece.encoding(), incoming_.chunk(), values));
      session_.metrics().received_bytes.Increment(static_cast<double>(incoming_.chunk().size()));
      due -= std::ssize(values);
    }
    return absl::OkStatus();
  }

  absl::Status Pull(const v1::Pull& pull) {
    v1::ExchangeResponse response;
    std::shared_ptr<const Slice> held;
    std::vector<ops::FlatBuffer> rows;
    const auto ready = [&](const Slice* slice) {
      return slice == nullptr || slice->complete() >= pull.steps();
    };
    RETURN_IF_ERROR(session_.When(rank_, ready, [&](const auto& slice) -> absl::Status {
      RETURN_IF_ERROR(CheckFits(slice.get()));
      held = slice;
      *response.mutable_version() = slice->version();
      ASSIGN_OR_RETURN(rows, RowsFor(*slice, pull));
      return absl::OkStatus();
    }));
    Stopwatch transfer(TransferSpan("answer pull"), nullptr, tracer_);
    transfer.span().sends =
        ArrowId(telemetry::Arrow::kPull, (session_.task().generation() << 32) + ++pulls_,
                session_.task().rank(), rank_);
    RETURN_IF_ERROR(Write(response));
    for (const ops::FlatBuffer& row : rows) {
      transfer.span().amount += row.layout.size * 4;
      // Other workers of an asynchronous job take steps between the chunks.
      RETURN_IF_ERROR(Send(row.layout.size * 4, [&](int64_t offset, auto chunk) {
        return WithSlice(
            [&](auto&) { return row.Read(backend(), offset / 4, rpc::AsFloats(chunk)); });
      }));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<ops::FlatBuffer>> RowsFor(const Slice& slice,
                                                       const v1::Pull& pull) const {
    using Rows = std::vector<ops::FlatBuffer>;
    const int64_t ahead = job::IsAsynchronous(spec_) ? 0 : slice.complete() - pull.steps();
    if (ahead == 0 && !pull.moments()) return Rows{slice.state()};
    const std::span<const ops::FlatBuffer> moments = slice.moments();
    if (ahead == 0) return Rows(moments.begin(), moments.end());
    if (ahead == 1 && !pull.moments() && slice.previous_state()) {
      return Rows{*slice.previous_state()};
    }
    return BadInput("a pull for step ", pull.steps(), " came at step ", slice.complete());
  }

  absl::Status Gather(const v1::Gather& gather) {
    if (!Within(gather.values(), 0, kMaxGathered)) return BadInput("a gather is too large");
    std::vector<double> values(gather.values());
    RETURN_IF_ERROR(Receive(std::ssize(values) * 8, rpc::IntoMemory(ops::WritableBytesOf(values))));
    ASSIGN_OR_RETURN(values, session_.Gather(rank_, std::move(values)));
    if (std::ssize(values) != gather.total_values()) {
      return BadInput("the workers disagree on the size of a gather");
    }
    return Send(std::ssize(values) * 8, rpc::FromMemory(ops::BytesOf(values)));
  }

  absl::Status Query(const v1::Query& query) {
    v1::ExchangeResponse response;
    v1::Answer& answer = *response.mutable_answer();
    if (query.squares()) answer.set_squares(session_.SquaredNorm());
    if (query.trace()) tracer_.SetRoom(0);
    const std::string trace = query.trace() ? telemetry::TakePart(tracer_).SerializeAsString() : "";
    answer.set_trace_bytes(std::ssize(trace));
    answer.set_nanoseconds(Nanoseconds(Now()));
    RETURN_IF_ERROR(Write(response));
    return Send(std::ssize(trace), rpc::FromMemory(ops::BytesOf(trace)));
  }

  Span TransferSpan(std::string_view name) const {
    return {.activity = Activity::kTransfer,
            .name = name,
            .track = "worker",
            .lane = rank_,
            .step = step_};
  }

  ops::Backend& backend() const { return *session_.retained()->backend; }

  absl::Status Receive(const ops::FlatBuffer& row) {
    return Receive(row.layout.size * 4, [&](int64_t offset, auto chunk) {
      if (offset % (4 * ops::kScaledBlock) != 0) return BadInput("a chunk starts within a block");
      return row.Write(backend(), offset / 4, rpc::AsFloats(chunk));
    });
  }

  template <class Take>
  absl::Status Receive(int64_t bytes, const Take& take) {
    session_.metrics().received_bytes.Increment(static_cast<double>(bytes));
    return rpc::ReceiveChunks(bytes, incoming_, std::bind_front(&StreamHandler::Read, this), take);
  }

  template <class Fill>
  absl::Status Send(int64_t bytes, const Fill& fill) {
    session_.metrics().sent_bytes.Increment(static_cast<double>(bytes));
    return rpc::SendChunks(bytes, outgoing_, fill, std::bind_front(&StreamHandler::Write, this));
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
  const v1::JobSpec& spec_;
  const int rank_;
  const ops::StateSegments segments_;
  Stream& stream_;
  Tracer& tracer_ = session_.retained()->tracer;
  bool pushed_ = false;
  int64_t step_ = 0;
  uint64_t pulls_ = 0;
  v1::ExchangeRequest incoming_;
  v1::ExchangeResponse outgoing_;
};

}  // namespace

absl::Status HandleStream(Session& session, const v1::Join& join, Stream& stream) {
  RETURN_IF_ERROR(session.Admit(join.rank(), stream));
  return session.Dismiss(join.rank(), StreamHandler(session, join, stream).Run());
}

}  // namespace lockstep::server
