#pragma once

#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "ops/cuda/emulator/machine.h"
#include "ops/cuda/libraries/libraries.h"

namespace lockstep::emulator {

inline absl::Status Refusal(std::string_view rule) {
  return absl::InternalError(absl::StrCat("emulator: ", rule));
}

inline int Capability() { return Gpus()[CurrentDevice()].capability; }

// What a library would run: it checks its operands at the launch, and computes when its turn comes.
struct Call : ops::cuda::LibraryCall {
  struct Operand {
    int tensor;
    int64_t bytes;
    int alignment = 16;
  };

  Call() {
    workspace_bytes = 4096;
    engine = "loops";
  }

  absl::Status Start(ops::cuda::Libraries& /*libraries*/, std::span<void* const> tensors,
                     void* workspace, cudaStream_t stream) const override {
    const auto lock = Lock();
    for (const auto [tensor, bytes, alignment] : operands) {
      if (!OnDevice(tensors[tensor], bytes, alignment))
        return Refusal(absl::StrCat("tensor ", tensor, " is out of bounds, or misaligned"));
    }
    if (!OnDevice(workspace, workspace_bytes, 256))
      return Refusal("the workspace is too small, or misaligned");
    const auto work = [run = run, tensors = std::vector(tensors.begin(), tensors.end()), workspace,
                       bytes = workspace_bytes] {
      std::memset(workspace, 0xFF, bytes);
      run(tensors);
      return true;
    };
    return ops::cuda::Check(Enqueue(stream, work), "launching a library's work");
  }

  std::vector<Operand> operands;
  std::function<void(std::span<void* const>)> run;
};

}  // namespace lockstep::emulator
