#include "coordinator/transfer_service.h"

#include "coordinator/handler.h"
#include "lockstep/v1/transfer.grpc.pb.h"

namespace lockstep::coordinator {
namespace {

// Below this, three requests to the store cost more than a copy through the coordinator.
constexpr int64_t kMinDirectBytes = 1 << 20;

void SetSigned(const rpc::s3::Request& request, v1::SignedRequest& out) {
  out.set_method(request.method);
  out.set_url(request.url);
  out.mutable_headers()->Assign(request.headers.begin(), request.headers.end());
}

class TransferService final : public v1::TransferService::Service {
 public:
  explicit TransferService(S3ArtifactStore* store) : store_(store) {}

  grpc::Status SignDownload(grpc::ServerContext* context, const v1::SignDownloadRequest* request,
                            v1::SignDownloadResponse* response) override {
    return Handle(context, rpc::Right::kView, [&](const rpc::Caller& caller) {
      const auto given =
          GoesDirectly(caller) ? store_->SignDownload(request->sha256()) : std::nullopt;
      if (given) SetSigned(*given, *response->mutable_request());
      return absl::OkStatus();
    });
  }

  grpc::Status RouteUpload(grpc::ServerContext* context, const v1::RouteUploadRequest* request,
                           v1::RouteUploadResponse* response) override {
    return Handle(context, rpc::Right::kUpload, [&](const rpc::Caller& caller) {
      response->set_direct(GoesDirectly(caller) && request->bytes() >= kMinDirectBytes &&
                           request->bytes() <= kMaxArtifactBytes);
      return absl::OkStatus();
    });
  }

  grpc::Status BeginUpload(grpc::ServerContext* context, const v1::BeginUploadRequest* request,
                           v1::BeginUploadResponse* response) override {
    return ForNode(context, [&] {
      return Put(store_->BeginUpload(request->sha256(), [&] { return context->IsCancelled(); }),
                 response->mutable_upload());
    });
  }

  grpc::Status SignPart(grpc::ServerContext* context, const v1::SignPartRequest* request,
                        v1::SignPartResponse* response) override {
    return ForNode(context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const rpc::s3::Request part,
                       store_->SignPart(request->upload(), request->number(), request->sha256()));
      SetSigned(part, *response->mutable_request());
      return absl::OkStatus();
    });
  }

  grpc::Status FinishUpload(grpc::ServerContext* context, const v1::FinishUploadRequest* request,
                            v1::FinishUploadResponse* /*response*/) override {
    return ForNode(context, [&] {
      return store_->FinishUpload(request->upload(),
                                  {request->etags().begin(), request->etags().end()},
                                  [&] { return context->IsCancelled(); });
    });
  }

 private:
  // A user could store other bytes under a hash, or claim another's artifact by its hash alone. So
  // the coordinator hashes all that users upload.
  bool GoesDirectly(const rpc::Caller& caller) const {
    return store_ != nullptr && (caller.is_node || caller.name.empty());
  }

  grpc::Status ForNode(const grpc::ServerContext* context,
                       const std::function<absl::Status()>& body) const {
    return Handle(context, rpc::Right::kBeANode, [&](const rpc::Caller& /*caller*/) {
      return store_ != nullptr ? body()
                               : absl::FailedPreconditionError("the coordinator has no S3 store");
    });
  }

  S3ArtifactStore* const store_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewTransferService(S3ArtifactStore* store) {
  return std::make_shared<TransferService>(store);
}

}  // namespace lockstep::coordinator
