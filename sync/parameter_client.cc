#include "sync/parameter_client.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <deque>
#include <limits>
#include <utility>

#include "job/recipe.h"
#include "ops/core/host_backend.h"
#include "ops/optim/norm.h"
#include "rpc/chunks.h"
#include "sync/compression.h"
#include "sync/parameter_link.h"
#include "sync/staging.h"
#include "telemetry/trace_part.h"

namespace lockstep::sync {
namespace {

// One server, and its slice of the state.
struct Server {
  template <class Fill>
  absl::Status Send(int64_t bytes, const Fill& fill) const {
    v1::ExchangeRequest message;
    return rpc::SendChunks(bytes, message, fill, std::bind_front(&ParameterLink::Write, &*link));
  }

  template <class Take>
  absl::Status Receive(int64_t bytes, const Take& take) {
    return rpc::ReceiveChunks(bytes, incoming, std::bind_front(&ParameterLink::Read, &*link), take);
  }

  // Sends this part of the slice of a sum. Only gradients are compressed.
  void Push(int index, const float* sum, Range part, const Span& span,
            const ParameterLink::Writer& write) {
    Stopwatch push(span);
    v1::Piece& piece = *outgoing.mutable_piece();
    piece.set_sum(index);
    for (int64_t begin = part.begin; begin < part.end; begin = piece.end()) {
      const Range fp8 = segments.packed_range();
      const auto [end, encoding] = begin < fp8.begin ? std::pair(fp8.begin, compressor.encoding())
                                   : begin < fp8.end
                                       ? std::pair(fp8.end, v1::ENCODING_FP8)
                                       : std::pair(part.end, v1::ENCODING_UNSPECIFIED);
      piece.set_begin(begin);
      piece.set_end(std::min({begin + rpc::kChunkBytes / 4, part.end, end}));
      piece.set_encoding(encoding);
      const std::span values(sum + slice.begin + begin, piece.end() - begin);
      if (encoding == v1::ENCODING_UNSPECIFIED) {
        rpc::FillChunk(outgoing, 0, values.size_bytes(), rpc::FromMemory(std::as_bytes(values)))
            .IgnoreError();
      } else {
        std::string bytes;
        encoding == v1::ENCODING_FP8 ? EncodeFp8(values, bytes)
                                     : compressor.Encode(values, begin, bytes);
        outgoing.set_chunk(absl::Cord(std::move(bytes)));
      }
      push.span().amount += std::ssize(outgoing.chunk());
      sent_bytes += std::ssize(outgoing.chunk());
      if (!write(outgoing)) return;
    }
  }

  absl::Status PushToChain(ops::Backend& backend, const GradientPart& part, int64_t shard) {
    const Range met = Overlap(part.floats, slice);
    v1::ExchangeRequest request;
    request.mutable_piece()->set_sum(static_cast<int32_t>(shard));
    sent_bytes += 4 * met.size();
    const auto fill = [&](int64_t offset, std::span<std::byte> chunk) {
      const int64_t begin = met.begin + offset / 4;
      request.mutable_piece()->set_begin(begin - slice.begin);
      request.mutable_piece()->set_end(begin - slice.begin + std::ssize(chunk) / 4);
      return backend.Download(part.values + 4 * (begin - part.floats.begin), chunk);
    };
    return rpc::SendChunks(4 * met.size(), request, fill,
                           std::bind_front(&ParameterLink::Write, &*link));
  }

  absl::StatusOr<v1::Answer> Ask(const v1::Query& query) {
    v1::ExchangeRequest request;
    *request.mutable_query() = query;
    RETURN_IF_ERROR(link->Write(request));
    RETURN_IF_ERROR(link->Read(incoming));
    return incoming.answer();
  }

  // What to add to its clock, by the quickest of a few round trips.
  absl::StatusOr<int64_t> ClockOffset() {
    std::pair<int64_t, int64_t> best = {std::numeric_limits<int64_t>::max(), 0};
    for (int i = 0; i < 16; ++i) {
      const int64_t sent = Nanoseconds(Now());
      ASSIGN_OR_RETURN(const v1::Answer answer, Ask({}));
      const int64_t trip = Nanoseconds(Now()) - sent;
      best = std::min(best, {trip, sent + trip / 2 - answer.nanoseconds()});
    }
    return best.second;
  }

  int rank;
  Range slice;
  ops::StateSegments segments;
  Compressor compressor;
  std::atomic<int64_t> sent_bytes = 0;
  v1::ExchangeRequest outgoing;
  v1::ExchangeResponse incoming;
  // Last, since its thread uses the rest.
  std::unique_ptr<ParameterLink> link;
};

class ParameterClient : public Exchange, public Dispatcher {
 public:
  ParameterClient(v1::Task task, Duration timeout, std::stop_token stop)
      : task_(std::move(task)),
        asynchronous_(job::IsAsynchronous(task_.spec())),
        timeout_(timeout),
        stop_(std::move(stop)) {}

  absl::StatusOr<ResumePoint> Join(const Replica& replica, int64_t steps) override {
    replica_ = replica;
    RETURN_IF_ERROR(Connect());
    double complete = std::numeric_limits<double>::max();
    double reached = 0;
    bool loaded = true;
    for (Server& server : servers_) {
      RETURN_IF_ERROR(server.link->Read(server.incoming));
      const v1::SliceVersion& version = server.incoming.version();
      loaded &= server.incoming.has_version();
      complete = std::min(complete, static_cast<double>(version.complete()));
      reached = std::max(reached, static_cast<double>(version.reached()));
    }
    // Rank 0 alone decides, since the others may have caught it loading.
    const bool decides = task_.rank() == 0;
    if (decides && !loaded) {
      RETURN_IF_ERROR(Load(steps));
      complete = reached = static_cast<double>(steps);
    }
    ASSIGN_OR_RETURN(const std::vector<double> agreed,
                     Gather(decides ? std::vector{complete, reached} : std::vector<double>(), 2));
    const ResumePoint resume_point = {static_cast<int64_t>(agreed[0]),
                                      static_cast<int64_t>(agreed[1])};
    RETURN_IF_ERROR(Refresh(resume_point.steps).status());
    return resume_point;
  }

  absl::Status Begin(const Contribution& contribution) override {
    step_ = contribution.step;
    sums_.Reset(*replica_.backend, contribution.sums, replica_.segments.size());
    v1::ExchangeRequest request;
    v1::Push& push = *request.mutable_push();
    push.set_step(contribution.step);
    push.set_learning_rate(contribution.learning_rate);
    push.set_shards(contribution.leaves);
    push.set_first_shard(contribution.own_shards.begin);
    push.set_end_shard(contribution.own_shards.end);
    push.set_chained(replica_.chain.has_value());
    push.set_trace_room(Tracer::OfProcess().room());
    const Stopwatch wait({Activity::kCommunication, "announce push"}, &traffic_.waited);
    return WriteToAll(request);
  }

  absl::Status Offer(Range floats) override {
    RETURN_IF_ERROR(sums_.Fetch(floats));
    if (asynchronous_) {
      RETURN_IF_ERROR(AddOwnStatistics(floats));
    }
    for (Server& server : servers_) {
      const Range met = Overlap(floats, server.slice);
      const Range part = {met.begin - server.slice.begin, met.end - server.slice.begin};
      for (size_t i = 0; i < sums_.size() && part.size() > 0; ++i) {
        Span span = {.activity = Activity::kTransfer,
                     .name = "push",
                     .track = "to server",
                     .lane = server.rank,
                     .step = step_};
        // Buckets come last first, so this is the slice's last.
        if (part.begin == 0 && i + 1 == sums_.size()) {
          span.sends = ArrowId(telemetry::Arrow::kPush, step_, task_.rank(), server.rank);
        }
        server.link->Post(std::bind_front(&Server::Push, &server, i, sums_[i], part, span));
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddToChain(std::span<const GradientPart> parts, Range shards) override {
    if (task_.rank() >= shards.size()) return absl::OkStatus();
    const Stopwatch wait({Activity::kCommunication, "push"}, &traffic_.waited);
    for (const GradientPart& part : parts) {
      for (Server& server : servers_)
        RETURN_IF_ERROR(server.PushToChain(*replica_.backend, part, shards.begin + task_.rank()));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    const Stopwatch wait({Activity::kCommunication, "wait for the servers"}, &traffic_.waited);
    if (replica_.chain) {
      v1::ExchangeRequest last;
      last.mutable_piece();
      RETURN_IF_ERROR(WriteToAll(last));
    }
    if (replica_.optimizer->rule().needs_norm()) {
      RETURN_IF_ERROR(SendGradientScale());
    }
    if (!asynchronous_) return Pull(step_ + 1, false).status();
    for (const Server& server : servers_) server.link->Flush();
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<double>> Gather(std::span<const double> values,
                                             int64_t total) override {
    v1::ExchangeRequest request;
    request.mutable_gather()->set_values(std::ssize(values));
    request.mutable_gather()->set_total_values(total);
    Server& first = servers_[0];
    RETURN_IF_ERROR(first.link->Write(request));
    RETURN_IF_ERROR(first.Send(std::ssize(values) * 8, rpc::FromMemory(std::as_bytes(values))));
    std::vector<double> all(total);
    RETURN_IF_ERROR(first.Receive(total * 8, rpc::IntoMemory(ops::WritableBytesOf(all))));
    return all;
  }

  bool has_servers() const override { return true; }

  absl::Status FetchMoments(int64_t steps) override { return Pull(steps, true).status(); }

  absl::StatusOr<double> GradientNorm() override {
    v1::Query query;
    query.set_squares(true);
    double squares = 0;
    for (Server& server : servers_) {
      ASSIGN_OR_RETURN(const v1::Answer answer, server.Ask(query));
      squares += answer.squares();
    }
    return std::sqrt(squares);
  }

  absl::StatusOr<std::vector<v1::TracePart>> TakeServerTraces() override {
    v1::Query query;
    query.set_trace(true);
    std::vector<v1::TracePart> parts;
    for (Server& server : servers_) {
      ASSIGN_OR_RETURN(const v1::Answer answer, server.Ask(query));
      std::string bytes(answer.trace_bytes(), 0);
      RETURN_IF_ERROR(
          server.Receive(std::ssize(bytes), rpc::IntoMemory(ops::WritableBytesOf(bytes))));
      v1::TracePart& part = parts.emplace_back();
      if (!part.ParseFromString(bytes)) return absl::InternalError("a server's trace is damaged");
      ASSIGN_OR_RETURN(const int64_t offset, server.ClockOffset());
      part.set_clock_offset(offset);
      part.set_is_server(true);
    }
    return parts;
  }

  Traffic TakeTraffic() override {
    for (Server& server : servers_) traffic_.sent_bytes += server.sent_bytes.exchange(0);
    return std::exchange(traffic_, {});
  }

  std::string transport() const override { return "grpc"; }
  Dispatcher* dispatcher() override { return asynchronous_ ? this : nullptr; }

  absl::StatusOr<int64_t> Claim(Range steps) override {
    const Stopwatch wait({Activity::kCommunication, "claim a step"}, &traffic_.waited);
    v1::ExchangeRequest request;
    request.mutable_claim()->set_begin(steps.begin);
    request.mutable_claim()->set_end(steps.end);
    Server& first = servers_[0];
    RETURN_IF_ERROR(first.link->Write(request));
    RETURN_IF_ERROR(first.link->Read(first.incoming));
    return first.incoming.claimed_step();
  }

  absl::StatusOr<int64_t> Refresh(int64_t steps) override {
    const Stopwatch wait({Activity::kCommunication, "wait for the servers"}, &traffic_.waited);
    return Pull(steps, false);
  }

 private:
  // Where a server's part of the state, or of each moment, lies in the replica.
  struct Row {
    const ops::FlatBuffer& whole;
    int64_t begin;
    int64_t bytes;
  };

  std::vector<Row> RowsOf(const Server& server, bool moments) const {
    if (!moments) return {{replica_.state, server.slice.begin, server.slice.size() * 4}};
    std::vector<Row> rows;
    for (const ops::FlatBuffer& moment : replica_.optimizer->moments()) {
      rows.push_back({moment, server.slice.begin, server.segments.parameters * 4});
    }
    return rows;
  }

  absl::Status Connect() {
    const int64_t size = replica_.segments.size();
    const int count = task_.server_addresses_size();
    for (int i = 0; i < count; ++i) {
      const Range blocks = EvenPart(CeilDiv(size, ops::kNormBlock), count, i);
      if (blocks.size() == 0) continue;
      const Range slice = {blocks.begin * ops::kNormBlock,
                           std::min(blocks.end * ops::kNormBlock, size)};
      const ops::StateSegments segments = ops::Slice(replica_.segments, slice);
      Server& server = servers_.emplace_back(
          i, slice, segments, Compressor(task_.spec().sync().compression(), segments.parameters));
      ASSIGN_OR_RETURN(server.link,
                       ParameterLink::Open(task_.server_addresses(i), timeout_, stop_));
      v1::ExchangeRequest request;
      v1::Join& join = *request.mutable_join();
      join.set_job(task_.job());
      join.set_generation(task_.generation());
      join.set_rank(task_.rank());
      join.set_parameters(segments.parameters);
      join.set_statistics(segments.statistics);
      join.set_metrics(segments.metrics);
      join.set_packed(segments.packed);
      RETURN_IF_ERROR(server.link->Write(request));
    }
    return absl::OkStatus();
  }

  absl::Status WriteToAll(const v1::ExchangeRequest& request) const {
    for (const Server& server : servers_) RETURN_IF_ERROR(server.link->Write(request));
    return absl::OkStatus();
  }

  absl::Status Load(int64_t steps) {
    v1::ExchangeRequest request;
    request.mutable_load()->set_steps(steps);
    request.mutable_load()->set_first_step(replica_.first_step);
    ASSIGN_OR_RETURN(const ops::LossScaler scaler, Scaler());
    request.mutable_load()->set_updates(steps - replica_.first_step -
                                        static_cast<int64_t>(scaler.skipped_steps));
    for (Server& server : servers_) {
      request.mutable_load()->clear_runs();
      int64_t begin = 0;
      for (const ops::ParameterRun& run : replica_.runs) {
        const Range met = Overlap({std::exchange(begin, run.end), run.end}, server.slice);
        if (met.size() == 0) continue;
        v1::ParameterRun& part = *request.mutable_load()->add_runs();
        part.set_end(met.end - server.slice.begin);
        part.set_rate_factor(run.rate_factor);
        part.set_weight_decay(run.weight_decay);
        part.set_rows(run.matrix.first);
        part.set_columns(run.matrix.second);
      }
      RETURN_IF_ERROR(server.link->Write(request));
      for (const bool moments : {false, true}) {
        for (const Row& row : RowsOf(server, moments)) {
          RETURN_IF_ERROR(server.Send(row.bytes, [&](int64_t offset, auto chunk) {
            return row.whole.Read(*replica_.backend, row.begin + offset / 4, rpc::AsFloats(chunk));
          }));
        }
      }
      RETURN_IF_ERROR(server.link->Read(server.incoming));
    }
    return absl::OkStatus();
  }

  absl::Status Receive(Server& server, const Row& row) const {
    if (replica_.backend->reads_host_memory() && row.whole.layout.packed.size() == 0) {
      const std::span memory(row.whole.At(row.begin).As<std::byte>(), row.bytes);
      return server.Receive(row.bytes, rpc::IntoMemory(memory));
    }
    return server.Receive(row.bytes, [&](int64_t offset, auto chunk) {
      return row.whole.Write(*replica_.backend, row.begin + offset / 4, rpc::AsFloats(chunk));
    });
  }

  // Returns how many steps the last slice, which has the loss, has had.
  absl::StatusOr<int64_t> Pull(int64_t steps, bool moments) {
    v1::ExchangeRequest request;
    request.mutable_pull()->set_steps(steps);
    request.mutable_pull()->set_moments(moments);
    ++pulls_;
    RETURN_IF_ERROR(WriteToAll(request));
    for (Server& server : servers_) {
      RETURN_IF_ERROR(server.link->Read(server.incoming));
      steps = server.incoming.version().count();
      Stopwatch pull(
          {.activity = Activity::kTransfer,
           .name = "pull",
           .track = "from server",
           .lane = server.rank,
           .receives = ArrowId(telemetry::Arrow::kPull, (task_.generation() << 32) + pulls_,
                               server.rank, task_.rank())});
      for (const Row& row : RowsOf(server, moments)) {
        pull.span().amount += row.bytes;
        traffic_.received_bytes += row.bytes;
        RETURN_IF_ERROR(Receive(server, row));
      }
    }
    return steps;
  }

  // Changes to stale statistics, added up, would overshoot, and could make a variance negative.
  absl::Status AddOwnStatistics(Range floats) {
    const int64_t first = replica_.segments.parameters;
    const Range part = Overlap(floats, {first, first + replica_.segments.statistics});
    if (part.size() == 0) return absl::OkStatus();
    std::vector<float> own(part.size());
    RETURN_IF_ERROR(replica_.state.Read(*replica_.backend, part.begin, own));
    float* changes = sums_[0] + part.begin;
    std::transform(own.begin(), own.end(), changes, changes, std::plus());
    return absl::OkStatus();
  }

  // Zeros if the loss is not scaled.
  absl::StatusOr<ops::LossScaler> Scaler() const {
    std::array<float, ops::kLossScalerWords> words{};
    if (replica_.optimizer->rule().growth_interval != 0) {
      RETURN_IF_ERROR(replica_.state.Read(*replica_.backend,
                                          replica_.segments.size() - ops::kLossScalerWords, words));
    }
    return std::bit_cast<ops::LossScaler>(words);
  }

  // No server has the whole norm, so the workers tell them all what becomes of the step.
  absl::Status SendGradientScale() {
    const int64_t parameters = replica_.segments.parameters;
    std::vector<float> squares(CeilDiv(parameters, ops::kNormBlock));
    if (asynchronous_) {
      const ops::FlushDenormals flush;
      for (int64_t i = 0; i < std::ssize(squares); ++i) {
        const Range block = Piece(parameters, ops::kNormBlock, i);
        squares[i] = ops::SumOfSquares(std::span(sums_[0] + block.begin, block.size()));
      }
    } else {
      std::span<std::byte> rest = ops::WritableBytesOf(squares);
      for (Server& server : servers_) {
        const int64_t bytes = CeilDiv(server.segments.parameters, ops::kNormBlock) * 4;
        RETURN_IF_ERROR(server.Receive(bytes, rpc::IntoMemory(rest)));
        rest = rest.subspan(bytes);
      }
    }
    v1::ExchangeRequest request;
    ASSIGN_OR_RETURN(const ops::LossScaler scaler, Scaler());
    const ops::GradientScaling scaling =
        ops::GradientScalingFor(replica_.optimizer->rule(), squares, scaler);
    v1::Scale& scale = *request.mutable_scale();
    scale.set_factor(scaling.gradient_scale);
    scale.set_skip(scaling.skip);
    for (const float word : std::bit_cast<std::array<float, ops::kLossScalerWords>>(scaling.next)) {
      scale.add_loss_scaler(word);
    }
    return WriteToAll(request);
  }

  const v1::Task task_;
  const bool asynchronous_;
  const Duration timeout_;
  const std::stop_token stop_;
  Replica replica_{};
  int64_t step_ = 0;
  // The servers count them too.
  uint64_t pulls_ = 0;
  Traffic traffic_;
  HostSums sums_;
  std::deque<Server> servers_;
};

}  // namespace

std::unique_ptr<Exchange> NewParameterClient(const v1::Task& task, Duration timeout,
                                             std::stop_token stop) {
  return std::make_unique<ParameterClient>(task, timeout, std::move(stop));
}

}  // namespace lockstep::sync
