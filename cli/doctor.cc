#include "cli/doctor.h"

#include <future>
#include <utility>

#include "base/process.h"
#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "lockstep/v1/worker.grpc.pb.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/loader.h"
#include "rpc/channel.h"
#include "sync/ucc.h"
#include "worker/build_id.h"

namespace lockstep::cli {
namespace {

Finding About(std::string subject, const absl::StatusOr<std::string>& text, bool needed = true) {
  return {std::move(subject), needed && !text.ok(),
          text.value_or(std::string(text.status().message()))};
}

absl::StatusOr<std::string> Gpu() {
  ASSIGN_OR_RETURN(const auto backend, ops::cuda::LoadBackend(0));
  return backend->fingerprint();
}

absl::StatusOr<std::string> Collectives() {
  sync::ConfigureUcc("", "");
  ASSIGN_OR_RETURN(const std::string version, sync::UccVersion());
  return "UCC " + version;
}

absl::StatusOr<std::string> RoomForTemporaryFiles() {
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
  std::error_code ignored;
  const auto room = static_cast<int64_t>(std::filesystem::space(folder.path(), ignored).available);
  return absl::StrCat(folder.path().parent_path().string(), ", ", FormatBytes(room), " free");
}

absl::StatusOr<v1::ProbeResponse> Probe(const v1::Node& worker, const v1::ProbeRequest& request) {
  grpc::ClientContext context;
  rpc::AttachToken(context);
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(25));
  v1::ProbeResponse response;
  const auto stub = v1::WorkerService::NewStub(rpc::NewChannel(worker.address()));
  RETURN_IF_ERROR(At(worker.name(), rpc::FromGrpc(stub->Probe(&context, request, &response))));
  return response;
}

absl::Status CheckReachable(const v1::Node& worker) {
  if (worker.on_loopback() && worker.network_stack() != NamespaceId("net")) {
    return absl::UnavailableError(worker.name() + " listens on loopback only; give it --listen");
  }
  if (rpc::AwaitConnection(*rpc::NewChannel(worker.address()), std::chrono::seconds(3), {})) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(
      absl::StrCat("cannot reach ", worker.name(), " at ", worker.address(), " from here"));
}

absl::StatusOr<v1::ProbeResponse> ProbePair(const v1::Node& first, const v1::Node& second) {
  RETURN_IF_ERROR(CheckReachable(first));
  RETURN_IF_ERROR(CheckReachable(second));
  v1::ProbeRequest request;
  request.set_meeting(UnguessableId());
  request.set_first_worker(first.id());
  auto host = std::async(std::launch::async, Probe, first, request);
  // The guest's error says more: it is the one that has to find the other.
  RETURN_IF_ERROR(Probe(second, request).status());
  return host.get();
}

}  // namespace

std::vector<Finding> ExamineMachine() {
  const auto cpu = ops::cpu::NewBackend(1);
  return {
      About("lockstep", worker::BuildId()),
      About("Allreduce", Collectives()),
      About("Processor", absl::StrCat(Count(AvailableCores(), "core"), ", ", cpu->fingerprint())),
      About("Memory", FormatBytes(cpu->available_bytes()) + " free"),
      About("GPU", Gpu(), /*needed=*/false),
      About("Temporary files", RoomForTemporaryFiles())};
}

std::vector<PairFinding> ExaminePairs(const std::vector<v1::Node>& workers) {
  std::vector<PairFinding> findings;
  // In round r, a worker's partner is the one whose number adds up to r with its own.
  for (size_t round = 0; round < workers.size() && !StopRequested(); ++round) {
    std::vector<std::future<PairFinding>> running;
    for (size_t a = 0; a < workers.size(); ++a) {
      const size_t b = (round + workers.size() - a) % workers.size();
      if (a >= b) continue;
      running.push_back(std::async(std::launch::async, [&first = workers[a], &second = workers[b]] {
        return PairFinding{first.name(), second.name(), ProbePair(first, second)};
      }));
    }
    for (std::future<PairFinding>& pair : running) findings.push_back(pair.get());
  }
  return findings;
}

}  // namespace lockstep::cli
