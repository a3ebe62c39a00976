#include "cli/commands/doctor.h"

#include <future>
#include <utility>

#include "base/process.h"
#include "base/sha256.h"
#include "base/signals.h"
#include "base/text.h"
#include "lockstep/v1/worker.grpc.pb.h"
#include "ops/conformance/conformance.h"
#include "ops/cpu/backend.h"
#include "ops/cpu/runtime/instruction_set.h"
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

absl::StatusOr<std::string> CheckOperators(ops::Backend& backend) {
  using enum ops::DType;
  // A few cases of every operator show a broken device sooner than all of them would.
  RETURN_IF_ERROR(At("fp32", ops::KernelChecker(backend, {.brief = true}).CheckAll()));
  int64_t cases = 0;
  for (const auto& [dtype, name] :
       {std::pair{kF32, "fp32"}, {kTf32, "tf32"}, {kBf16, "bf16 and FP8"}, {kF16, "fp16"}}) {
    ops::KernelChecker checker(backend, {dtype});
    RETURN_IF_ERROR(At(name, StopRequested() ? absl::OkStatus() : checker.CheckAll()));
    cases += checker.cases();
  }
  return absl::StrCat("agree with the reference in ", Count(cases, "case"));
}

void ExamineGpus(std::vector<Finding>& findings) {
  const absl::StatusOr<ops::cuda::GpuInventory> inventory = ops::cuda::ListGpus();
  if (!inventory.ok())
    return findings.push_back(About("GPU", inventory.status(), /*needed=*/false));
  findings.push_back(About("GPU libraries", inventory->libraries));
  for (int index = 0; const auto& [model, bytes, capability, uuid] : inventory->gpus) {
    const std::string name = absl::StrCat("GPU ", index);
    findings.push_back(
        About(name, absl::StrCat(model, ", ", FormatBytes(bytes), ", sm_", capability)));
    const ops::cuda::BackendOrError backend = ops::cuda::LoadBackend({index++});
    findings.push_back(
        About(name + " operators", backend.ok() ? CheckOperators(**backend) : backend.status()));
  }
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
  request.set_rendezvous(UnguessableId());
  request.set_first_worker(first.id());
  auto host = std::async(std::launch::async, Probe, first, request);
  // The guest's error says more: it is the one that has to find the other.
  RETURN_IF_ERROR(Probe(second, request).status());
  return host.get();
}

}  // namespace

std::vector<Finding> ExamineMachine() {
  const auto cpu = ops::cpu::NewBackend(1);
  std::vector<Finding> findings = {
      About("lockstep", worker::BuildId()),
      About("Allreduce", Collectives()),
      About("Processor",
            absl::StrCat(Count(AvailableCores(), "core"), ", ", ops::cpu::InstructionSet(),
                         ops::cpu::HasAmx() ? ", and AMX for `device: cpu:amx`" : "")),
      About("Kind of device", cpu->fingerprint()),
      About("Memory", FormatBytes(cpu->available_bytes()) + " free"),
      About("Temporary files", RoomForTemporaryFiles()),
      About("CPU operators", CheckOperators(*cpu))};
  ExamineGpus(findings);
  return findings;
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
