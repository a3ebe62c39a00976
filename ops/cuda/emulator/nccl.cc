// NCCL without blocking. Messages are files in a temporary folder, so ranks may be threads or
// processes, and one that dies is waited for until the communicator is aborted.

#include "ops/cuda/libraries/nccl.h"

#include <cstring>
#include <fstream>
#include <list>
#include <map>
#include <set>
#include <utility>

#include "base/file.h"
#include "ops/cuda/emulator/machine.h"

using namespace lockstep;            // NOLINT(google-build-using-namespace)
using namespace lockstep::emulator;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct ncclComm {
  Path folder;
  int rank;
  int size;
  int device;
  bool connected = false;
  // How many more times the latest call says that it is in progress.
  int busy = 0;
  // Queued work outlives an abort.
  std::shared_ptr<ncclResult_t> failure = std::make_shared<ncclResult_t>(ncclSuccess);
  // How many it has sent to each peer, and how many it has received.
  std::map<std::pair<int, bool>, int> messages;
};

namespace {

struct Transfer {
  Path file;
  float* values;
  size_t count;
  bool sends;
};

struct Group {
  bool open = false;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::list<Transfer> transfers;
};

thread_local Group group;

void Post(const Path& file, const void* bytes, size_t count) {
  const Path partial = file.string() + ".partial";
  std::ofstream(partial).write(static_cast<const char*>(bytes), static_cast<int64_t>(count));
  std::error_code ignored;
  std::filesystem::rename(partial, file, ignored);
}

// Returns whether it is over.
bool Make(const Transfer& it, ncclResult_t& failure) {
  // After an abort NCCL's kernels stop waiting, but still send.
  if (failure != ncclSuccess && !it.sends) {
    std::memset(it.values, 0xFF, it.count * 4);
    return true;
  }
  if (it.sends) Post(it.file, it.values, it.count * 4);
  if (it.sends || !Exists(it.file)) return it.sends;
  const std::string bytes = ReadFile(it.file, int64_t{1} << 31).value_or("");
  RemoveFile(it.file);
  if (bytes.size() != it.count * 4)
    failure = Violation(ncclInvalidUsage, "a send and its receive differ in size");
  bytes.copy(reinterpret_cast<char*>(it.values), it.count * 4);
  return true;
}

ncclResult_t CheckCall(ncclComm_t it, const void* values, size_t count, ncclDataType_t type,
                       cudaStream_t stream) {
  const auto lock = Lock();
  if (!it->connected || it->busy > 0)
    return Violation(ncclInvalidUsage, "the call before is still in progress");
  if (it->device != CurrentDevice() || type != ncclFloat || !OnDevice(values, count * 4, 4)) {
    return Violation(ncclInvalidArgument, "a buffer is not floats on the communicator's GPU");
  }
  if (IsCapturing(stream))
    return Violation(ncclInvalidUsage, "a graph would keep the communicator from aborting");
  return ncclSuccess;
}

Transfer Between(ncclComm_t it, int peer, bool sends, const void* values, size_t count) {
  const std::pair ends = sends ? std::pair(it->rank, peer) : std::pair(peer, it->rank);
  return {
      it->folder / absl::StrCat(ends.first, "-", ends.second, "-", it->messages[{peer, sends}]++),
      static_cast<float*>(const_cast<void*>(values)), count, sends};
}

ncclResult_t Start(
    ncclComm_t it, cudaStream_t stream, std::list<Transfer> transfers,
    const std::function<void()>& then = [] {}) {
  it->busy = 2;
  const auto run = [transfers = std::move(transfers), then, failure = it->failure]() mutable {
    transfers.remove_if([&](const Transfer& transfer) { return Make(transfer, *failure); });
    if (transfers.empty()) then();
    return transfers.empty();
  };
  return Enqueue(stream, run) == cudaSuccess ? ncclInProgress : ncclUnhandledCudaError;
}

ncclResult_t AddToGroup(ncclComm_t it, int peer, bool sends, const void* values, size_t count,
                        ncclDataType_t type, cudaStream_t stream) {
  if (const ncclResult_t error = CheckCall(it, values, count, type, stream)) return error;
  if (!group.open)
    return Violation(ncclInvalidUsage, "sends and receives outside a group can deadlock");
  group.communicator = it;
  group.stream = stream;
  group.transfers.push_back(Between(it, peer, sends, values, count));
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "unhandled system error" : "a rule was broken";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::strcpy(id->internal, "nccl-XXXXXX");
  std::string folder = std::filesystem::temp_directory_path() / id->internal;
  if (mkdtemp(folder.data()) == nullptr) return ncclSystemError;
  std::strcpy(id->internal, Path(folder).filename().c_str());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* it, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return Violation(ncclInvalidUsage, "a blocking call has no deadline");
  if (Environment("NCCL_NET") == "none") return ncclSystemError;
  *it = new ncclComm{std::filesystem::temp_directory_path() / id.internal, rank, size,
                     CurrentDevice()};
  Post((*it)->folder / absl::StrCat("rank", rank), &Gpus()[CurrentDevice()].number, sizeof(int));
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t it, ncclResult_t* state) {
  const auto lock = Lock();
  if (!it->connected) {
    std::multiset<std::string> gpus;
    for (int rank = 0; rank < it->size; ++rank) {
      if (const auto gpu = ReadFile(it->folder / absl::StrCat("rank", rank), 4); gpu.ok())
        gpus.insert(*gpu);
    }
    if (std::ranges::adjacent_find(gpus) != gpus.end()) {
      *it->failure = Violation(ncclInvalidUsage, "two ranks have one GPU");
    }
    it->connected = std::ssize(gpus) == it->size;
  }
  *state = *it->failure == ncclSuccess && (!it->connected || it->busy > 0) ? ncclInProgress
                                                                           : *it->failure;
  it->busy = std::max(0, it->busy - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t it) {
  const auto lock = Lock();
  *it->failure = ncclInternalError;
  delete it;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  group = {.open = true};
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  Group ended = std::exchange(group, {});
  if (ended.transfers.empty()) return ncclSuccess;
  return Start(ended.communicator, ended.stream, std::move(ended.transfers));
}

ncclResult_t ncclSend(const void* values, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t it, cudaStream_t stream) {
  return AddToGroup(it, peer, true, values, count, type, stream);
}

ncclResult_t ncclRecv(void* values, size_t count, ncclDataType_t type, int peer, ncclComm_t it,
                      cudaStream_t stream) {
  return AddToGroup(it, peer, false, values, count, type, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t it, cudaStream_t stream) {
  if (const ncclResult_t error = CheckCall(it, to, count, type, stream)) return error;
  std::list<Transfer> transfers;
  for (int peer = 0; it->rank == root && peer < it->size; ++peer) {
    transfers.push_back(Between(it, peer, true, from, count));
  }
  transfers.push_back(Between(it, root, false, to, count));
  return Start(it, stream, std::move(transfers));
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t it, cudaStream_t stream) {
  if (const ncclResult_t error = CheckCall(it, to, count, type, stream)) return error;
  if (operation != ncclSum) return Violation(ncclInvalidArgument, "only sums are known here");
  const auto terms = std::make_shared<std::vector<float>>(it->size * count);
  std::list<Transfer> transfers;
  for (int peer = 0; peer < it->size; ++peer) {
    transfers.push_back(Between(it, peer, true, from, count));
    transfers.push_back(Between(it, peer, false, &(*terms)[peer * count], count));
  }
  return Start(it, stream, std::move(transfers), [=, sums = static_cast<float*>(to)] {
    std::fill_n(sums, count, 0);
    for (size_t i = 0; i < terms->size(); ++i) sums[i % count] += (*terms)[i];
  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

const absl::StatusOr<ops::cuda::Nccl>& ops::cuda::LoadNccl() {
  static const absl::StatusOr<Nccl> present = Nccl{ncclGetVersion,
                                                   ncclGetErrorString,
                                                   ncclGetUniqueId,
                                                   ncclCommInitRankConfig,
                                                   ncclCommGetAsyncError,
                                                   ncclCommAbort,
                                                   ncclGroupStart,
                                                   ncclGroupEnd,
                                                   ncclSend,
                                                   ncclRecv,
                                                   ncclBroadcast,
                                                   ncclAllReduce};
  static const absl::StatusOr<Nccl> absent = absl::UnavailableError("NCCL is not installed");
  return Environment("LOCKSTEP_EMULATOR_NCCL") == "absent" ? absent : present;
}
