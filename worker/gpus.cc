#include "worker/gpus.h"

#include <algorithm>
#include <future>

#include <absl/strings/str_split.h>

#include "base/log.h"
#include "base/process.h"
#include "base/signals.h"
#include "base/text.h"
#include "lockstep/v1/worker.pb.h"
#include "ops/conformance/conformance.h"
#include "ops/cuda/loader.h"
#include "worker/frames.h"

namespace lockstep::worker {
namespace {

absl::StatusOr<std::vector<v1::Gpu>> AskChild(std::optional<int> index) {
  std::vector<std::string> arguments = {"lockstep", "gpu-check"};
  if (index) arguments.push_back(absl::StrCat(*index));
  ASSIGN_OR_RETURN(const auto child, ChildProcess::Start({.arguments = arguments}));
  const absl::StatusOr<v1::GpuCheckResult> result =
      AwaitAnswer<v1::GpuCheckResult>(*child, std::chrono::seconds(100), StopRequested);
  if (!result.ok())
    return absl::UnavailableError(absl::StrCat("the check ", result.status().message()));
  if (!result->error().empty()) return absl::UnavailableError(result->error());
  return std::vector(result->gpus().begin(), result->gpus().end());
}

absl::StatusOr<std::vector<v1::Gpu>> NamedGpus(const std::string& flag) {
  if (flag == "none") return absl::UnavailableError("the worker has --gpus none");
  RETURN_IF_ERROR(ops::cuda::CheckMayHaveGpus());
  ASSIGN_OR_RETURN(std::vector<v1::Gpu> all, AskChild(std::nullopt));
  if (flag == "all") return all;
  std::vector<v1::Gpu> named;
  for (const std::string_view word : absl::StrSplit(flag, ',')) {
    int index = 0;
    if (!absl::SimpleAtoi(word, &index) || index < 0 || index >= std::ssize(all) ||
        std::ranges::count(named, index, &v1::Gpu::index) > 0) {
      return BadInput("expected all, none, or different numbers below ", all.size(), ", but found ",
                      Quoted(flag));
    }
    named.push_back(all[index]);
  }
  return named;
}

absl::Status Check(std::optional<int> index, v1::GpuCheckResult& result) {
  if (index) {
    ASSIGN_OR_RETURN(const auto backend, ops::cuda::LoadBackend({*index}));
    return ops::KernelChecker(*backend, {.brief = true}).CheckAll();
  }
  ASSIGN_OR_RETURN(const ops::cuda::GpuInventory inventory, ops::cuda::ListGpus());
  for (const ops::cuda::Gpu& found : inventory.gpus) {
    v1::Gpu& gpu = *result.add_gpus();
    gpu.set_index(result.gpus_size() - 1);
    gpu.set_model(Printable(found.name));
    gpu.set_bytes(found.bytes);
    gpu.set_uuid(found.uuid);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<v1::Gpu>> HealthyGpus(const std::string& flag) {
  const absl::StatusOr<std::vector<v1::Gpu>> named = NamedGpus(flag);
  if (flag != "all" && flag != "none") {
    RETURN_IF_ERROR(At("--gpus", AsBadInput(named.status())));
  }
  RETURN_IF_ERROR(named.status());
  std::vector<std::future<absl::StatusOr<std::vector<v1::Gpu>>>> checks;
  for (const v1::Gpu& gpu : *named)
    checks.push_back(std::async(std::launch::async, AskChild, gpu.index()));
  std::vector<v1::Gpu> healthy;
  std::string fault;
  for (size_t i = 0; i < checks.size(); ++i) {
    const absl::Status status = checks[i].get().status();
    if (status.ok()) {
      healthy.push_back((*named)[i]);
    } else {
      fault = absl::StrCat("GPU ", (*named)[i].index(), " failed its check: ", status.message());
      Warn(fault);
    }
  }
  if (healthy.empty()) return absl::UnavailableError(fault);
  return healthy;
}

absl::Status RunGpuCheck(std::optional<int> index) {
  ASSIGN_OR_RETURN(const Descriptor channel, TakeOverChannel());
  v1::GpuCheckResult result;
  const absl::Status status = Check(index, result);
  result.set_error(Printable(status.message()));
  return channel.WriteAll(Frame(result));
}

}  // namespace lockstep::worker
