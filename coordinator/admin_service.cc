#include "coordinator/admin_service.h"

#include <utility>

#include "base/sha256.h"
#include "coordinator/handler.h"
#include "lockstep/v1/coordinator.grpc.pb.h"

namespace lockstep::coordinator {
namespace {

class AdminService final : public v1::AdminService::Service {
 public:
  AdminService(Cluster& cluster, ArtifactStore& artifacts, Path database)
      : cluster_(cluster), artifacts_(artifacts), database_(std::move(database)) {}

  grpc::Status MarkNodes(grpc::ServerContext* context, const v1::MarkNodesRequest* request,
                         v1::MarkNodesResponse* response) override {
    return Handle(context, rpc::Right::kAdminister,
                  [&](const auto&) { return Put(cluster_.Mark(*request), response); });
  }

  grpc::Status BackUp(grpc::ServerContext* context, const v1::BackUpRequest* /*request*/,
                      v1::BackUpResponse* response) override {
    return Handle(context, rpc::Right::kAdminister,
                  [&](const auto&) { return Put(StoreCopy(), response->mutable_sha256()); });
  }

 private:
  absl::StatusOr<std::string> StoreCopy() {
    ASSIGN_OR_RETURN(const history::JobStore store, history::JobStore::Open(database_));
    ASSIGN_OR_RETURN(const PendingFile copy, PendingFile::In(database_.parent_path()));
    cluster_.HoldArtifacts();
    RETURN_IF_ERROR(store.CopyTo(copy.path()));
    ASSIGN_OR_RETURN(const auto writer, artifacts_.NewWriter());
    Sha256 hash;
    RETURN_IF_ERROR(ReadInChunks(copy.path(), [&](std::string_view chunk) {
      hash.Add(chunk);
      return writer->Append(chunk);
    }));
    std::string sha256 = hash.Finish();
    RETURN_IF_ERROR(writer->Commit(sha256));
    return sha256;
  }

  Cluster& cluster_;
  ArtifactStore& artifacts_;
  const Path database_;
};

}  // namespace

std::shared_ptr<grpc::Service> NewAdminService(Cluster& cluster, ArtifactStore& artifacts,
                                               Path database) {
  return std::make_shared<AdminService>(cluster, artifacts, std::move(database));
}

}  // namespace lockstep::coordinator
