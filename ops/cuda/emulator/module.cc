// Generated kernels: the source that NVRTC has just compiled is compiled again, for the host.

#include "ops/cuda/libraries/module.h"

#include <dlfcn.h>

#include "base/file.h"
#include "base/process.h"
#include "ops/cuda/emulator/call.h"
#include "ops/cuda/emulator/threads.h"

namespace lockstep::ops::cuda {
namespace {

// What NVRTC gives a kernel. It includes no header, which keeps the compiler quick.
constexpr std::string_view kShim = R"(
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
extern "C" {
float fabsf(float), cosf(float), erff(float), erfcf(float), expf(float), expm1f(float), floorf(float),
    logf(float), log1pf(float), sinf(float), sqrtf(float), tanhf(float), powf(float, float),
    fmaf(float, float, float);
struct Triple { unsigned x, y, z; };
struct Position { Triple thread, block, block_size, grid_size; };
struct Hooks {
  const Position* position;
  void (*await_block)();
  unsigned (*shuffle)(unsigned, unsigned, unsigned);
} hooks;
}
#define threadIdx hooks.position->thread
#define blockIdx hooks.position->block
#define gridDim hooks.position->grid_size
#define __syncthreads hooks.await_block
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __shfl_xor_sync(unsigned mask, float value, int gap) {
  return __uint_as_float(hooks.shuffle(mask, __float_as_uint(value), threadIdx.x % 32 ^ gap));
}
)";

struct Hooks {
  const emulator::Position* position = &emulator::position;
  decltype(&emulator::AwaitBlock) await_block = emulator::AwaitBlock;
  decltype(&emulator::Shuffle) shuffle = emulator::Shuffle;
};

absl::Status WritePlainly(const Path& path, std::string_view text) {
  std::filesystem::create_directories(path.parent_path());
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::In(path.parent_path()));
  RETURN_IF_ERROR(file.Append(text));
  return file.CommitUnsynced(path);
}

}  // namespace

absl::StatusOr<GeneratedKernel> LoadGenerated(const KernelSource& source,
                                              const std::string& cubin) {
  if (!cubin.starts_with("\177ELF")) return emulator::Refusal("that is no compiled code");
  ASSIGN_OR_RETURN(const TemporaryFolder folder, TemporaryFolder::Create());
  for (const auto& [name, text] : source.headers)
    RETURN_IF_ERROR(WritePlainly(folder.path() / name, text));
  const Path text = folder.path() / "fused.cc";
  const Path code = folder.path() / "fused.so";
  RETURN_IF_ERROR(WritePlainly(text, absl::StrCat(kShim, source.text)));
  ASSIGN_OR_RETURN(const auto compiler,
                   ChildProcess::Start({.program = HOST_COMPILER,
                                        .arguments = {HOST_COMPILER,
                                                      "-std=c++20",
                                                      "-Og",
                                                      "-w",
                                                      "-pipe",
                                                      "-ffp-contract=off",
                                                      "-fno-strict-aliasing",
                                                      "-fno-gnu-unique",
                                                      "-fsanitize=alignment",
                                                      "-fsanitize-trap=alignment",
                                                      "-shared",
                                                      "-fPIC",
                                                      "-nostdlib",
                                                      "-I",
                                                      folder.path(),
                                                      text,
                                                      "-o",
                                                      code,
                                                      "-lm",
                                                      "-lc",
                                                      "-lgcc"}}));
  if (compiler->Wait(std::chrono::minutes(2)) != "exited with 0")
    return emulator::Refusal("the host cannot compile " + source.text);
  void* library = dlopen(code.c_str(), RTLD_NOW);
  if (library == nullptr) return emulator::Refusal(dlerror());
  *static_cast<Hooks*>(dlsym(library, "hooks")) = {};
  void* kernel = dlsym(library, "Fused");
  return [kernel](const cudaLaunchConfig_t& config, const Branches& branches,
                  const RowArguments& rows) {
    return emulator::Launch(config, kernel, [=] {
      reinterpret_cast<void (*)(Branches, RowArguments)>(kernel)(branches, rows);
    });
  };
}

}  // namespace lockstep::ops::cuda
