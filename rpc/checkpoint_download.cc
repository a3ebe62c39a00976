#include "rpc/checkpoint_download.h"

#include <utility>

#include "base/file_parts.h"

namespace lockstep::rpc {

absl::Status DownloadCheckpoint(const CoordinatorClient& client, const v1::Checkpoint& checkpoint,
                                const Path& file) {
  if (checkpoint.parts().empty()) return client.Download(checkpoint.sha256(), file);
  ASSIGN_OR_RETURN(PendingFile pending, PendingFile::In(RealPath(file).parent_path()));
  PartJoiner joiner(std::move(pending), checkpoint.sha256());
  for (const std::string& part : checkpoint.parts()) {
    RETURN_IF_ERROR(client.Read(part, std::bind_front(&PartJoiner::Add, &joiner)));
    RETURN_IF_ERROR(joiner.EndPart());
  }
  return joiner.Commit(file);
}

}  // namespace lockstep::rpc
