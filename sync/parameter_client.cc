#include "sync/parameter_client.h"

#include <algorithm>
#include <utility>

#include "lockstep/v1/parameter_server.grpc.pb.h"
#include "rpc/channel.h"
#include "rpc/chunks.h"

namespace lockstep::sync {
namespace {

// Slices are cut between blocks of this many floats.
constexpr int64_t kBlock = 1024;

// The conversation with one server.
class Link {
 public:
  Link(const std::string& address, Range slice)
      : address_(address),
        slice_(slice),
        stub_(v1::ParameterService::NewStub(rpc::NewChannel(address))) {
    rpc::AttachToken(context_);
    stream_ = stub_->Exchange(&context_);
  }

  Link(const Link&) = delete;
  ~Link() {
    if (!stream_) return;
    context_.TryCancel();
    stream_->Finish();
  }

  Range slice() const { return slice_; }

  absl::Status Write(const v1::ExchangeRequest& request) {
    return stream_->Write(request) ? absl::OkStatus() : Ending();
  }

  absl::Status Read(v1::ExchangeResponse& response) {
    return stream_->Read(&response) ? absl::OkStatus() : Ending();
  }

  template <class Fill>
  absl::Status Send(int64_t floats, const Fill& fill) {
    return rpc::SendChunks(floats * 4, outgoing_, fill, std::bind_front(&Link::Write, this));
  }

  template <class Take>
  absl::Status Receive(int64_t floats, const Take& take) {
    return rpc::ReceiveChunks(floats * 4, incoming_, std::bind_front(&Link::Read, this), take);
  }

 private:
  absl::Status Ending() {
    while (stream_->Read(&incoming_)) {
    }
    const absl::Status status = rpc::FromGrpc(std::exchange(stream_, nullptr)->Finish());
    if (status.ok() || absl::IsUnavailable(status) || absl::IsCancelled(status)) {
      return absl::AbortedError("lost the connection to the parameter server at " + address_);
    }
    // Whatever the server disliked, the user's input is not the cause.
    return IsBadInput(status) ? absl::InternalError(status.message()) : status;
  }

  const std::string address_;
  const Range slice_;
  const std::unique_ptr<v1::ParameterService::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ExchangeRequest, v1::ExchangeResponse>> stream_;
  // Kept, so that their buffers are.
  v1::ExchangeRequest outgoing_;
  v1::ExchangeResponse incoming_;
};

class ParameterClient : public Exchange {
 public:
  explicit ParameterClient(v1::Task task) : task_(std::move(task)) {}

  absl::Status Join(const Replica& replica) override {
    replica_ = replica;
    const int64_t size = replica.segments.size();
    const int servers = task_.server_addresses_size();
    for (int i = 0; i < servers; ++i) {
      const Range blocks = EvenPart(CeilDiv(size, kBlock), servers, i);
      if (blocks.size() == 0) continue;
      const Range slice = {blocks.begin * kBlock, std::min(blocks.end * kBlock, size)};
      Link& link = *links_.emplace_back(std::make_unique<Link>(task_.server_addresses(i), slice));
      RETURN_IF_ERROR(link.Write(JoinRequest(slice)));
      if (task_.rank() == 0) {
        RETURN_IF_ERROR(SendSlice(link, replica.state));
      }
    }
    for (const auto& link : links_) {
      v1::ExchangeResponse welcome;
      RETURN_IF_ERROR(link->Read(welcome));
    }
    return absl::OkStatus();
  }

  absl::Status Push(const Contribution& contribution) override {
    v1::Push& push = *push_request_.mutable_push();
    push.set_step(contribution.step);
    push.set_learning_rate(contribution.learning_rate);
    push.set_shards(contribution.shards);
    push.set_first_shard(contribution.hand.begin);
    push.set_end_shard(contribution.hand.end);
    for (const auto& link : links_) {
      RETURN_IF_ERROR(link->Write(push_request_));
      for (const ops::Address sum : contribution.sums) RETURN_IF_ERROR(SendSlice(*link, sum));
    }
    return absl::OkStatus();
  }

  absl::Status Pull() override {
    for (const auto& link : links_) {
      const ops::Address start = replica_.state + link->slice().begin * 4;
      RETURN_IF_ERROR(link->Receive(link->slice().size(), [&](int64_t offset, auto chunk) {
        return replica_.backend->Upload(chunk, start + offset);
      }));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> Gather(std::span<const float> values, int64_t total) override {
    v1::ExchangeRequest request;
    request.mutable_gather()->set_values(std::ssize(values));
    request.mutable_gather()->set_total_values(total);
    Link& link = *links_[0];
    RETURN_IF_ERROR(link.Write(request));
    RETURN_IF_ERROR(link.Send(std::ssize(values), rpc::FromMemory(std::as_bytes(values))));
    std::vector<float> all(total);
    RETURN_IF_ERROR(link.Receive(total, rpc::IntoMemory(ops::WritableBytesOf(all))));
    return all;
  }

 private:
  v1::ExchangeRequest JoinRequest(Range slice) const {
    v1::ExchangeRequest request;
    v1::Join& join = *request.mutable_join();
    join.set_job(task_.job());
    join.set_generation(task_.generation());
    join.set_rank(task_.rank());
    const ops::StateSegments segments = ops::Slice(replica_.segments, slice);
    join.set_parameters(segments.parameters);
    join.set_statistics(segments.statistics);
    join.set_figures(segments.figures);
    join.mutable_traits()->insert(replica_.traits.begin(), replica_.traits.end());
    return request;
  }

  // Sends the link's slice of something that is laid out like the state.
  absl::Status SendSlice(Link& link, ops::Address whole) const {
    const ops::Address start = whole + link.slice().begin * 4;
    return link.Send(link.slice().size(), [&](int64_t offset, auto chunk) {
      return replica_.backend->Download(start + offset, chunk);
    });
  }

  const v1::Task task_;
  Replica replica_{};
  std::vector<std::unique_ptr<Link>> links_;
  v1::ExchangeRequest push_request_;
};

}  // namespace

std::unique_ptr<Exchange> NewParameterClient(const v1::Task& task) {
  return std::make_unique<ParameterClient>(task);
}

}  // namespace lockstep::sync
