#include "ops/cpu/backend.h"

#include <algorithm>
#include <utility>

#include "ops/core/host_backend.h"
#include "ops/cpu/nn/dispatch.h"
#include "ops/cpu/runtime/instruction_set.h"
#include "ops/defs/elementwise.h"

namespace lockstep::ops::cpu {
namespace {

// It goes up whenever a kernel's bits change, and the hashes that the tests pin change with it.
constexpr int kArithmetic = 1;

struct CpuKernel : Kernel {
  explicit CpuKernel(TiledKernel kernel) : tiled(std::move(kernel)) {
    if (!tiled.packer) return;
    auto packing = std::make_shared<CpuKernel>(tiled.packer->kernel);
    const Types weight = {{{tiled.packer->floats}}};
    packing->Label(Cast{DType::kBf16}, {weight, weight}, Activity::kForward, "weights");
    packer = {std::move(packing), 4 * tiled.packer->floats, tiled.packer->layout};
  }

  int64_t workspace_bytes() const override { return tiled.workspace_floats * 4; }
  const WeightPacker* weight_packer() const override { return tiled.packer ? &packer : nullptr; }

  TiledKernel tiled;
  WeightPacker packer{};
};

class CpuBackend : public HostBackend {
 public:
  CpuBackend(int threads, const PairEngine& engine)
      : engine_(engine), pool_(threads), scratch_(threads) {}

  std::string fingerprint() const override {
    return absl::StrCat(engine_.amx ? "cpu:amx" : "cpu", " (arithmetic ", kArithmetic,
                        HasFusedMultiplyAdd() ? "" : ", without fused multiply-adds", ")");
  }

  bool packs_weights() const override { return true; }
  bool widens_weights() const override { return true; }
  int parallel_branches() const override { return pool_.threads(); }
  int64_t scratch_bytes() const override {
    return 4 * std::max<int64_t>(0, scratch_floats_) * pool_.threads();
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const Op& op,
                                                  const Signature& signature) override {
    ASSIGN_OR_RETURN(TiledKernel tiled, BuildAny(op, signature, engine_));
    const int64_t needed =
        std::max(tiled.scratch_floats, tiled.packer ? tiled.packer->kernel.scratch_floats : 0);
    if (needed > scratch_floats_) {
      for (auto& buffer : scratch_) {
        ASSIGN_OR_RETURN(buffer, Allocate(needed * 4));
      }
      scratch_floats_ = needed;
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

  const PairEngine engine_;
  ThreadPool pool_;
  // One for each thread, as large as the hungriest kernel so far needs.
  std::vector<std::unique_ptr<Buffer>> scratch_;
  int64_t scratch_floats_ = -1;
};

}  // namespace

std::unique_ptr<Backend> NewBackend(int threads) {
  return std::make_unique<CpuBackend>(threads, PairEngine::Portable());
}

absl::StatusOr<std::unique_ptr<Backend>> NewAmxBackend(int threads) {
  RETURN_IF_ERROR(EnableAmx());
  return std::make_unique<CpuBackend>(threads, PairEngine::Amx());
}

}  // namespace lockstep::ops::cpu
