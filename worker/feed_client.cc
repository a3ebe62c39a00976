#include "worker/feed_client.h"

#include <thread>
#include <utility>

#include <grpcpp/grpcpp.h>

#include "base/text.h"
#include "lockstep/v1/feed.grpc.pb.h"
#include "rpc/channel.h"

namespace lockstep::worker {
namespace {

constexpr int64_t kLargestShard = int64_t{4} << 30;

class FeedClient : public data::Feed {
 public:
  FeedClient(const std::string& coordinator, std::string job)
      : stub_(v1::FeedService::NewStub(rpc::NewChannel(coordinator))), job_(std::move(job)) {}

  absl::StatusOr<std::string> Draw(v1::Draw draw, const std::stop_token& stop) override {
    v1::DrawSamplesRequest request;
    request.set_job(job_);
    *request.mutable_draw() = std::move(draw);
    for (std::string bytes; !stop.stop_requested();) {
      request.mutable_draw()->set_offset(std::ssize(bytes));
      const v1::DrawSamplesResponse response = Ask(request, stop);
      if (!response.has_drawn()) continue;
      if (response.drawn().piece().empty() || response.drawn().total_bytes() > kLargestShard)
        return BadInput("data.feed: a shard must have from 1 byte to ", FormatBytes(kLargestShard));
      bytes += response.drawn().piece();
      if (std::ssize(bytes) >= response.drawn().total_bytes()) return bytes;
    }
    return absl::AbortedError("the generation is over");
  }

 private:
  v1::DrawSamplesResponse Ask(const v1::DrawSamplesRequest& request, const std::stop_token& stop) {
    grpc::ClientContext context;
    rpc::AttachToken(context);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(60));
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    v1::DrawSamplesResponse response;
    if (stub_->DrawSamples(&context, request, &response).ok()) return response;
    // The coordinator may be restarting.
    if (!stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return {};
  }

  const std::unique_ptr<v1::FeedService::Stub> stub_;
  const std::string job_;
};

}  // namespace

std::shared_ptr<data::Feed> NewFeedClient(const std::string& coordinator, std::string job) {
  return std::make_shared<FeedClient>(coordinator, std::move(job));
}

}  // namespace lockstep::worker
