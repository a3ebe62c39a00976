#include "coordinator/run.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <thread>

#include "base/signals.h"
#include "coordinator/services.h"

namespace lockstep::coordinator {
namespace {

// The folder is this process's for as long as the result lives.
absl::StatusOr<Descriptor> Claim(const Path& folder) {
  RETURN_IF_ERROR(CreateFolders(folder));
  const Path path = folder / "lock";
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.get() < 0) return ErrnoStatus("cannot write in " + folder.string());
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return BadInput("another coordinator is using ", folder.string());
  }
  return lock;
}

template <class T>
absl::StatusOr<T> BlameStateFlag(absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return At("--state", AsBadInput(result.status()));
}

void StopAtEndOfInput() {
  IgnoreStopSignals();
  std::thread([] {
    const Descriptor input(dup(STDIN_FILENO));
    while (!input.Read(256).value_or("").empty()) {
    }
    RequestStop();
  }).detach();
}

absl::Status Serve(const Options& options) {
  ASSIGN_OR_RETURN(const Descriptor claim, BlameStateFlag(Claim(options.state)));
  ASSIGN_OR_RETURN(JobStore store, BlameStateFlag(JobStore::Open(options.state / "jobs.db")));
  ASSIGN_OR_RETURN(const auto artifacts,
                   BlameStateFlag(OpenArtifactFolder(options.state / "artifacts")));
  telemetry::Metrics metrics("coordinator");
  ASSIGN_OR_RETURN(const auto cluster,
                   Cluster::Open(std::move(store), *artifacts, metrics,
                                 {FromSeconds(options.heartbeat_timeout_seconds)}));

  const auto services = NewServices(*cluster, *artifacts);
  std::vector<grpc::Service*> pointers;
  pointers.reserve(services.size());
  for (const auto& service : services) pointers.push_back(service.get());
  ASSIGN_OR_RETURN(const auto host, rpc::Host::Start(options.host, pointers, metrics));
  while (!WaitForStop(std::chrono::milliseconds(100))) cluster->Tick();
  cluster->Close();
  return absl::OkStatus();
}

}  // namespace

absl::Status Run(const Options& options) {
  std::error_code ignored;
  if (options.temporary) {
    const Path mark = options.state / "temporary";
    if (!Exists(mark) && !std::filesystem::is_empty(options.state, ignored)) {
      return BadInput(
          "--temporary: needs an empty --state, since it removes the folder afterwards");
    }
    RETURN_IF_ERROR(WriteFileAtomically(mark, ""));
    StopAtEndOfInput();
  }
  RETURN_IF_ERROR(Serve(options));
  if (options.temporary) std::filesystem::remove_all(options.state, ignored);
  return absl::OkStatus();
}

}  // namespace lockstep::coordinator
