#include "coordinator/artifact_service.h"

#include <functional>
#include <utility>

#include "coordinator/handler.h"
#include "lockstep/v1/coordinator.grpc.pb.h"

namespace lockstep::coordinator {
namespace {

class ArtifactService final : public v1::ArtifactService::Service {
 public:
  ArtifactService(ArtifactStore& artifacts, Guards& guards)
      : artifacts_(artifacts), streams_(guards.streams), readers_(guards.readers) {}

  grpc::Status UploadArtifact(grpc::ServerContext* context,
                              grpc::ServerReader<v1::UploadArtifactRequest>* reader,
                              v1::UploadArtifactResponse* /*response*/) override {
    const auto store = [&](const rpc::Caller& caller, const Streams::Moved& moved) -> absl::Status {
      ASSIGN_OR_RETURN(const auto file, artifacts_.NewWriter());
      v1::UploadArtifactRequest request;
      while (request.sha256().empty() && reader->Read(&request)) {
        RETURN_IF_ERROR(file->Append(request.chunk()));
        moved();
      }
      RETURN_IF_ERROR(file->Commit(request.sha256()));
      return readers_.NoteUpload(request.sha256(), caller);
    };
    return Handle(context, rpc::Right::kUpload, [&](const rpc::Caller& caller) {
      return Guarded(streams_, context, std::bind_front(store, caller));
    });
  }

  grpc::Status FindArtifact(grpc::ServerContext* context, const v1::FindArtifactRequest* request,
                            v1::FindArtifactResponse* response) override {
    return Handle(context, rpc::Right::kUse, [&](const rpc::Caller& caller) -> absl::Status {
      ASSIGN_OR_RETURN(const bool allowed, readers_.MayRead(request->sha256(), caller));
      response->set_found(allowed && artifacts_.Touch(request->sha256()));
      return absl::OkStatus();
    });
  }

  grpc::Status DownloadArtifact(grpc::ServerContext* context,
                                const v1::DownloadArtifactRequest* request,
                                grpc::ServerWriter<v1::DownloadArtifactResponse>* writer) override {
    const auto send = [&](const Streams::Moved& moved) {
      return artifacts_.Read(request->sha256(), [&](std::string chunk) {
        moved();
        v1::DownloadArtifactResponse response;
        response.set_chunk(std::move(chunk));
        return writer->Write(response) ? absl::OkStatus() : HungUp();
      });
    };
    return Handle(context, rpc::Right::kView, [&](const rpc::Caller& caller) -> absl::Status {
      ASSIGN_OR_RETURN(const bool allowed, readers_.MayRead(request->sha256(), caller));
      if (allowed || !artifacts_.Contains(request->sha256()))
        return Guarded(streams_, context, send);
      return absl::PermissionDeniedError(
          absl::StrCat("the file is of a job that is not ", caller.name,
                       "'s, and whose share_with does not name that account"));
    });
  }

 private:
  ArtifactStore& artifacts_;
  Streams& streams_;
  ArtifactReaders& readers_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewArtifactService(ArtifactStore& artifacts, Guards& guards) {
  return std::make_shared<ArtifactService>(artifacts, guards);
}

}  // namespace lockstep::coordinator
