#include "ops/cuda/loader.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/file.h"
#include "base/text.h"

namespace lockstep::ops::cuda {
namespace {

constexpr char kLibrary[] = "liblockstep_cuda.so";

template <class... Parts>
absl::Status Unavailable(const Parts&... parts) {
  return absl::UnavailableError(absl::StrCat(parts...));
}

template <class Function>
Function* Symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

// Asks the driver itself, which is far smaller than what our library brings in.
absl::Status CheckForGpu(int index) {
  constexpr int kNoDevice = 100;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return Unavailable("this machine has no NVIDIA driver");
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
  if (index < 0 || index >= gpus) {
    return Unavailable("there is no GPU ", index, "; the NVIDIA driver shows ", Count(gpus, "GPU"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Path> FindLibrary() {
  std::vector<Path> folders;
  std::error_code error;
  if (const Path program = std::filesystem::read_symlink("/proc/self/exe", error); !error) {
    folders = {program.parent_path(), program.parent_path() / "../ops/cuda"};
  }
  if (const char* runfiles = std::getenv("TEST_SRCDIR")) {
    folders.push_back(Path(runfiles) / "lockstep/ops/cuda");
  }
  for (const Path& folder : folders) {
    if (Exists(folder / kLibrary)) return folder / kLibrary;
  }
  return Unavailable(kLibrary, " was not built; ./dev build makes it where it finds nvcc");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> LoadBackend(int device_index) {
  return LoadBackend(Options{.device_index = device_index});
}

absl::StatusOr<std::unique_ptr<Backend>> LoadBackend(const Options& options) {
  RETURN_IF_ERROR(CheckForGpu(options.device_index));
  ASSIGN_OR_RETURN(const Path path, FindLibrary());
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) return Unavailable("cannot load ", kLibrary, ": ", dlerror());
  auto* create = Symbol<decltype(LockstepNewCudaBackend)>(library, "LockstepNewCudaBackend");
  if (create == nullptr) return Unavailable(path.string(), " is from another build");
  BackendOrError backend;
  create(options, backend);
  return backend;
}

}  // namespace lockstep::ops::cuda
