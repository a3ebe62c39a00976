#include "coordinator/feed_service.h"

#include "coordinator/admission.h"
#include "coordinator/handler.h"
#include "lockstep/v1/feed.grpc.pb.h"

namespace lockstep::coordinator {
namespace {

constexpr std::chrono::seconds kLongestPoll(1);

class FeedService final : public v1::FeedService::Service {
 public:
  FeedService(Cluster& cluster, FeedRelay& relay) : cluster_(cluster), relay_(relay) {}

  grpc::Status DrawSamples(grpc::ServerContext* context, const v1::DrawSamplesRequest* request,
                           v1::DrawSamplesResponse* response) override {
    return Handle(context, rpc::Right::kBeANode, [&](const auto&) -> absl::Status {
      ASSIGN_OR_RETURN(std::optional<v1::Drawn> drawn,
                       relay_.Draw(request->job(), request->draw(), Now() + kLongestPoll));
      if (drawn) *response->mutable_drawn() = *std::move(drawn);
      return absl::OkStatus();
    });
  }

  // It is not throttled: an answer needs a trainer's request, and a call without one waits.
  grpc::Status ServeSamples(grpc::ServerContext* context, const v1::ServeSamplesRequest* request,
                            v1::ServeSamplesResponse* response) override {
    return Handle(context, rpc::Right::kUse, [&](const rpc::Caller& caller) -> absl::Status {
      ASSIGN_OR_RETURN(const v1::Job job, cluster_.Get(request->job()));
      RETURN_IF_ERROR(CheckOwner(job, caller));
      if (!job.spec().data().feed())
        return absl::FailedPreconditionError("the job has no data.feed");
      *response = relay_.Serve(*request, Now() + kLongestPoll);
      return absl::OkStatus();
    });
  }

 private:
  Cluster& cluster_;
  FeedRelay& relay_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewFeedService(Cluster& cluster, FeedRelay& relay) {
  return std::make_shared<FeedService>(cluster, relay);
}

}  // namespace lockstep::coordinator
