#include "ops/cuda/libraries/nccl.h"

#include <dlfcn.h>

namespace lockstep::ops::cuda {
namespace {

absl::StatusOr<Nccl> OpenNccl() {
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  if (library == nullptr)
    return absl::UnavailableError(absl::StrCat("NCCL is not installed (", dlerror(), ")"));
  absl::Status status;
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr)
      status = absl::UnavailableError(absl::StrCat("this NCCL is too old to have ", name));
  };
  Nccl nccl = {};
  find(nccl.get_version, "ncclGetVersion");
  find(nccl.get_error_string, "ncclGetErrorString");
  find(nccl.get_unique_id, "ncclGetUniqueId");
  find(nccl.init_rank, "ncclCommInitRankConfig");
  find(nccl.get_async_error, "ncclCommGetAsyncError");
  find(nccl.abort, "ncclCommAbort");
  find(nccl.group_start, "ncclGroupStart");
  find(nccl.group_end, "ncclGroupEnd");
  find(nccl.send, "ncclSend");
  find(nccl.receive, "ncclRecv");
  find(nccl.broadcast, "ncclBroadcast");
  find(nccl.all_reduce, "ncclAllReduce");
  RETURN_IF_ERROR(status);
  return nccl;
}

}  // namespace

const absl::StatusOr<Nccl>& LoadNccl() {
  static const absl::StatusOr<Nccl> nccl = OpenNccl();
  return nccl;
}

}  // namespace lockstep::ops::cuda
