#include "ops/cpu/backend.h"

#include <fstream>
#include <utility>

#include <absl/strings/ascii.h>

#include "ops/core/host_backend.h"
#include "ops/cpu/conv/onednn.h"
#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/rows.h"

namespace lockstep::ops::cpu {
namespace {

std::string ProcessorName() {
  std::string name;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(':');
    const std::string_view key =
        absl::StripAsciiWhitespace(std::string_view(line).substr(0, colon));
    const std::string value(absl::StripAsciiWhitespace(std::string_view(line).substr(colon + 1)));
    // Virtual machines give different processors the same name, but not the same numbers.
    if (key == "model name") name.insert(0, value + " ");
    if (key == "cpu family" || key == "CPU implementer") name += value;
    if (key == "model" || key == "CPU part") name += "/" + value;
  }
  return name;
}

struct CpuKernel : Kernel {
  explicit CpuKernel(TiledKernel tiled) : tiled(std::move(tiled)) {}
  int64_t workspace_bytes() const override { return tiled.workspace_floats * 4; }

  TiledKernel tiled;
};

class CpuBackend : public HostBackend {
 public:
  explicit CpuBackend(int threads) : pool_(threads), scratch_(threads) {}

  std::string fingerprint() const override {
    return absl::StrCat("cpu (", ProcessorName(), ", ", InstructionSet(), ", ", OneDnnName(), ")");
  }

  int parallel_branches() const override { return pool_.threads(); }

  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const Op& op,
                                                  const Signature& signature) override {
    ASSIGN_OR_RETURN(TiledKernel tiled, BuildAny(op, signature));
    if (tiled.scratch_floats > scratch_floats_) {
      for (auto& buffer : scratch_) {
        ASSIGN_OR_RETURN(buffer, Allocate(tiled.scratch_floats * 4));
      }
      scratch_floats_ = tiled.scratch_floats;
    }
    return std::make_unique<CpuKernel>(std::move(tiled));
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(Program program) override {
    return std::make_unique<CpuRecording>(*this, std::move(program));
  }

 private:
  class CpuRecording : public Recording {
   public:
    CpuRecording(CpuBackend& backend, Program program)
        : backend_(backend), program_(std::move(program)) {}

    absl::Status Replay() override { return Run(nullptr); }
    absl::Status Trace(Tracer& tracer) override { return Run(&tracer); }

   private:
    absl::Status Run(Tracer* tracer) {
      for (const Stage& stage : program_) {
        backend_.pool_.ForEachBranch(std::ssize(stage), [&](int64_t branch, int thread) {
          const Tiles tiles(backend_.pool_, thread, backend_.scratch_);
          for (const Launch& launch : stage[branch]) {
            const Instant begin = tracer != nullptr ? Now() : Instant();
            static_cast<const CpuKernel*>(launch.kernel)->tiled.run(launch.operands, tiles);
            if (tracer != nullptr)
              tracer->Add(launch.kernel->SpanOf("thread", thread, begin, Now()));
          }
        });
      }
      return absl::OkStatus();
    }

    CpuBackend& backend_;
    Program program_;
  };

  ThreadPool pool_;
  // One for each thread, as large as the hungriest kernel so far needs.
  std::vector<std::unique_ptr<Buffer>> scratch_;
  int64_t scratch_floats_ = -1;
};

}  // namespace

std::unique_ptr<Backend> NewBackend(int threads) { return std::make_unique<CpuBackend>(threads); }

}  // namespace lockstep::ops::cpu
