#include <algorithm>
#include <utility>

#include <absl/strings/escaping.h>

#include "base/file.h"
#include "base/text.h"
#include "ops/cuda/entry.h"
#include "ops/cuda/fusion/generator.h"
#include "ops/cuda/kernel.h"
#include "ops/cuda/nccl_group.h"
#include "ops/cuda/queue.h"
#include "ops/cuda/recorder.h"
#include "ops/cuda/uploader.h"

namespace lockstep::ops::cuda {
namespace {

int CapabilityOf(const cudaDeviceProp& gpu) { return 10 * gpu.major + gpu.minor; }

std::string UuidOf(const cudaDeviceProp& gpu) {
  std::string text = absl::BytesToHexString({gpu.uuid.bytes, sizeof gpu.uuid.bytes});
  for (const size_t dash : {20, 16, 12, 8}) text.insert(dash, "-");
  return "GPU-" + text;
}

class DeviceBuffer : public Buffer {
 public:
  DeviceBuffer(Queue& queue, DeviceMemory memory) : queue_(queue), memory_(std::move(memory)) {}
  DeviceBuffer(const DeviceBuffer&) = delete;

  // Queued work may still use the memory. Freeing it would wait for a stuck GPU with no deadline.
  ~DeviceBuffer() override {
    if (!queue_.Finish().ok()) std::ignore = memory_.release();
  }

  Address address() const override { return Address(memory_.get()); }

 private:
  Queue& queue_;
  DeviceMemory memory_;
};

class GraphRecording : public Recording {
 public:
  GraphRecording(Queue& queue, GraphRecorder& recorder, Program program, Graph graph)
      : queue_(queue),
        recorder_(recorder),
        program_(std::move(program)),
        graph_(std::move(graph)) {}

  absl::Status Replay() override { return queue_.Launch(graph_.get()); }
  absl::Status Trace(Tracer& tracer) override { return recorder_.Trace(program_, queue_, tracer); }

 private:
  Queue& queue_;
  GraphRecorder& recorder_;
  Program program_;
  Graph graph_;
};

class CudaBackend : public Backend {
 public:
  CudaBackend(const Options& options, const cudaDeviceProp& gpu, std::unique_ptr<Queue> queue)
      : options_(options), gpu_(gpu), queue_(std::move(queue)), recorder_(CapabilityOf(gpu)) {}
  CudaBackend(const CudaBackend&) = delete;

  ~CudaBackend() override {
    if (!queue_->Finish().ok()) std::ignore = queue_.release();
  }

  // The libraries' heuristics look at the number of multiprocessors, which MIG changes.
  std::string fingerprint() const override {
    std::string settings = options_.products == Products::kLibraries ? ", libraries only" : "";
    // They change the libraries' arithmetic or their choices.
    for (const char* name : {"NVIDIA_TF32_OVERRIDE", "CUBLAS_EMULATE_SINGLE_PRECISION",
                             "CUBLAS_EMULATION_STRATEGY", "CUBLASLT_HEURISTICS_LUT_FILE",
                             "CUDNN_ERRATA_JSON_FILE", "CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT"}) {
      if (const std::string value = Environment(name); !value.empty())
        absl::StrAppend(&settings, ", ", name, "=", Printable(value));
    }
    return absl::StrCat(gpu_.name, " (", gpu_.multiProcessorCount, " SMs, ", CudnnVersion(), ", ",
                        CublasLtVersion(), ", ", NvrtcVersion(), settings, ")");
  }

  int parallel_branches() const override { return options_.parallel_branches; }
  bool is_gpu() const override { return true; }
  bool packs_weights() const override { return true; }
  bool widens_weights() const override { return true; }

  int64_t available_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    const bool known = queue_->Enter().ok() && cudaMemGetInfo(&free, &total) == cudaSuccess;
    return known ? static_cast<int64_t>(free) : 0;
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    RETURN_IF_ERROR(queue_->Enter());
    ASSIGN_OR_RETURN(DeviceMemory memory, NewDeviceMemory(std::max<int64_t>(bytes, 1)));
    RETURN_IF_ERROR(queue_->Zero(Address(memory.get()), bytes));
    return std::make_unique<DeviceBuffer>(*queue_, std::move(memory));
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const Op& op,
                                                  const Signature& signature) override {
    return CompileAs(op, signature, /*has_weight=*/false);
  }

  absl::StatusOr<std::unique_ptr<Kernel>> CompileForWeight(const Op& op,
                                                           const Signature& signature) override {
    return CompileAs(op, signature, /*has_weight=*/true);
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(Program program) override {
    RETURN_IF_ERROR(queue_->Enter());
    ASSIGN_OR_RETURN(Graph graph, recorder_.Record(program));
    return std::make_unique<GraphRecording>(*queue_, recorder_, std::move(program),
                                            std::move(graph));
  }

  absl::Status Upload(std::span<const std::byte> from, Address to) override {
    return queue_->Upload(from, to);
  }

  absl::Status Copy(Address from, Address to, int64_t bytes) override {
    return queue_->Copy(from, to, bytes);
  }

  absl::Status Download(Address from, std::span<std::byte> to) override {
    return queue_->Download(from, to);
  }

  absl::Status Finish() override { return queue_->Finish(); }
  Uploader* uploader() override { return &uploader_; }

  int64_t identity() const override {
    const size_t hash = std::hash<std::string_view>()({gpu_.uuid.bytes, sizeof gpu_.uuid.bytes});
    return static_cast<int64_t>(hash >> 12) | 1;
  }

  absl::StatusOr<std::string> NewUniqueId() override { return NewNcclUniqueId(); }

  absl::StatusOr<std::unique_ptr<Collectives>> JoinGroup(const Membership& member) override {
    return NewNcclGroup(*queue_, member);
  }

 private:
  absl::StatusOr<std::unique_ptr<Kernel>> CompileAs(const Op& op, const Signature& signature,
                                                    bool has_weight) {
    RETURN_IF_ERROR(queue_->Enter());
    ASSIGN_OR_RETURN(DeviceKernel kernel, Build(op, signature,
                                                {CapabilityOf(gpu_), options_.products, planners_,
                                                 generator_, *this, has_weight}));
    return std::make_unique<DeviceKernel>(std::move(kernel));
  }

  const Options options_;
  const cudaDeviceProp gpu_;
  std::unique_ptr<Queue> queue_;
  CudaUploader uploader_{*queue_};
  GraphRecorder recorder_;
  Libraries planners_;
  Generator generator_;
};

absl::StatusOr<std::vector<cudaDeviceProp>> QueryGpus() {
  int count = 0;
  absl::Status status = Check(cudaGetDeviceCount(&count), "counting the GPUs");
  std::vector<cudaDeviceProp> gpus(count);
  for (int i = 0; i < count; ++i) {
    status.Update(Check(cudaGetDeviceProperties(&gpus[i], i), "querying a GPU"));
  }
  // Such as a driver that is older than this build's toolkit.
  if (!status.ok()) return absl::UnavailableError(status.message());
  return gpus;
}

absl::StatusOr<GpuInventory> TakeSurvey() {
  ASSIGN_OR_RETURN(const std::vector<cudaDeviceProp> gpus, QueryGpus());
  GpuInventory inventory;
  for (const cudaDeviceProp& gpu : gpus) {
    inventory.gpus.push_back(
        {gpu.name, static_cast<int64_t>(gpu.totalGlobalMem), CapabilityOf(gpu), UuidOf(gpu)});
  }
  int driver = 0;
  RETURN_IF_ERROR(Check(cudaDriverGetVersion(&driver), "asking the driver"));
  inventory.libraries = absl::StrCat("CUDA ", CUDART_VERSION / 1000, ".",
                                     CUDART_VERSION % 1000 / 10, " on a driver for ", driver / 1000,
                                     ".", driver % 1000 / 10, ", ", CudnnVersion(), ", ",
                                     CublasLtVersion(), ", ", NvrtcVersion(), ", ", NcclVersion());
  return inventory;
}

BackendOrError NewBackend(const Options& options) {
  ASSIGN_OR_RETURN(const std::vector<cudaDeviceProp> gpus, QueryGpus());
  if (options.device_index >= std::ssize(gpus)) {
    return absl::UnavailableError(absl::StrCat("there is no GPU ", options.device_index,
                                               "; the NVIDIA driver shows ",
                                               Count(std::ssize(gpus), "GPU")));
  }
  const cudaDeviceProp& gpu = gpus[options.device_index];
  if (CapabilityOf(gpu) < 75) {
    return absl::UnavailableError(absl::StrCat(gpu.name, " has compute capability ", gpu.major, ".",
                                               gpu.minor, ", and lockstep needs 7.5"));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Queue> queue, Queue::Create(options.device_index));
  return std::make_unique<CudaBackend>(options, gpu, std::move(queue));
}

}  // namespace

void LockstepSurveyGpus(absl::StatusOr<GpuInventory>& result) { result = TakeSurvey(); }

void LockstepNewCudaBackend(const Options& options, BackendOrError& result) {
  result = NewBackend(options);
}

}  // namespace lockstep::ops::cuda
