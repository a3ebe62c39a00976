#include "ops/cuda/loader.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/strings/match.h>

#include "base/file.h"
#include "ops/core/function.h"

namespace lockstep::ops::cuda {
namespace {

constexpr char kLibrary[] = "liblockstep_cuda.so";
constexpr char kLibraryVariable[] = "LOCKSTEP_CUDA_LIBRARY";

template <class... Parts>
absl::Status Unavailable(const Parts&... parts) {
  return absl::UnavailableError(absl::StrCat(parts...));
}

template <class Function>
Function* Symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

absl::StatusOr<void*> OpenDriver() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return Unavailable("this machine has no NVIDIA driver");
  return driver;
}

// Asks the driver itself, which is far smaller than what our library brings in.
absl::Status CheckForGpu() {
  constexpr int kNoDevice = 100;
  ASSIGN_OR_RETURN(void* driver, OpenDriver());
  auto* start = Symbol<int(unsigned)>(driver, "cuInit");
  auto* count_gpus = Symbol<int(int*)>(driver, "cuDeviceGetCount");
  if (start == nullptr || count_gpus == nullptr) {
    return Unavailable("libcuda.so.1 is not an NVIDIA driver");
  }
  int gpus = 0;
  int error = start(0);
  if (error == 0) error = count_gpus(&gpus);
  if (error != 0 && error != kNoDevice) {
    return Unavailable("the NVIDIA driver does not start (CUDA error ", error, ")");
  }
  if (gpus == 0) return Unavailable("the NVIDIA driver shows no GPU");

  return absl::OkStatus();
}

absl::StatusOr<Path> FindLibrary() {
  std::vector<Path> folders;
  std::error_code error;
  if (const Path program = std::filesystem::read_symlink("/proc/self/exe", error); !error) {
    folders = {program.parent_path(), program.parent_path() / "../lib",
               program.parent_path() / "../ops/cuda"};
  }
  if (const char* runfiles = std::getenv("TEST_SRCDIR")) {
    folders.push_back(Path(runfiles) / "lockstep/ops/cuda");
  }
  for (const Path& folder : folders) {
    if (Exists(folder / kLibrary)) return folder / kLibrary;
  }
  return Unavailable(kLibrary, " was not built; ./dev build makes it where it finds nvcc");
}

// `error` is the dynamic loader's, which names the library that is missing or too old.
absl::Status CannotLoad(std::string_view error) {
  for (const auto& [file, what] : {std::pair{"libcudnn", "cuDNN 9.13 or later"},
                                   {"libcublas", "cuBLASLt"},
                                   {"libnvrtc", "NVRTC"},
                                   {"libnccl", "NCCL"}}) {
    if (!absl::StrContains(error, file)) continue;
    return Unavailable("a GPU needs ", what, " for CUDA 13 (", error,
                       "); install lockstep's Linux wheel with the extra `cuda`, or name the "
                       "library's folder in LD_LIBRARY_PATH");
  }
  return Unavailable("cannot load ", kLibrary, ": ", error);
}

template <class Function>
absl::StatusOr<Function*> Entry(Path path, const char* name) {
  if (path.empty()) path = Environment(kLibraryVariable);
  if (path.empty()) {
    RETURN_IF_ERROR(CheckForGpu());
    ASSIGN_OR_RETURN(path, FindLibrary());
  }
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) return CannotLoad(dlerror());
  auto* function = Symbol<Function>(library, name);
  if (function == nullptr) return Unavailable(path.string(), " is from another build");
  return function;
}

}  // namespace

absl::Status CheckMayHaveGpus() {
  if (!Environment(kLibraryVariable).empty()) return absl::OkStatus();
  RETURN_IF_ERROR(OpenDriver().status());
  return FindLibrary().status();
}

absl::StatusOr<std::unique_ptr<Backend>> LoadBackend(const Options& options, const Path& library) {
  ASSIGN_OR_RETURN(auto* create,
                   Entry<decltype(LockstepNewCudaBackend)>(library, "LockstepNewCudaBackend"));
  BackendOrError backend;
  create(options, backend);
  return backend;
}

absl::StatusOr<GpuInventory> ListGpus() {
  ASSIGN_OR_RETURN(auto* take, Entry<decltype(LockstepSurveyGpus)>({}, "LockstepSurveyGpus"));
  absl::StatusOr<GpuInventory> inventory;
  take(inventory);
  return inventory;
}

}  // namespace lockstep::ops::cuda
