// cuDNN's convolutions, by the CPU's fp32 kernels.

#include <array>

#include <absl/log/absl_check.h>

#include "ops/core/op.h"
#include "ops/cpu/backend.h"
#include "ops/cuda/emulator/call.h"
#include "ops/defs/conv.h"

namespace lockstep::ops::cuda {
namespace {

using enum ConvolutionProblem::Tensor;

std::array<Shape, kTensors> ShapesOf(const Geometry& g) {
  return {Shape{g.samples, g.input.height, g.input.width, g.input_channels},
          Shape{g.output_channels, g.window.kernel.height, g.window.kernel.width,
                g.input_channels / g.groups},
          Shape{g.samples, g.output.height, g.output.width, g.output_channels}};
}

absl::Status Convolve(const ConvolutionProblem& problem, std::span<void* const> at) {
  const Geometry& g = problem.geometry;
  const auto [op, order] =
      problem.result == kY
          ? std::pair(Op(Conv2d{g.window, false, g.groups}), std::array{kX, kWeight, kY})
      : problem.result == kX ? std::pair(Op(Conv2dInputGrad{g.window, g.input, false, g.groups}),
                                         std::array{kY, kWeight, kX})
                             : std::pair(Op(Conv2dWeightGrad{g.window, false, false, g.groups}),
                                         std::array{kY, kX, kWeight});
  static const std::unique_ptr<Backend> cpu = cpu::NewBackend(1);
  Types types;
  std::array<std::unique_ptr<Buffer>, kTensors> copies;
  const auto floats = [&](int i) {
    return std::span(copies[i]->address().As<float>(), types[i].elements());
  };
  for (int i = 0; i < kTensors; ++i) {
    types.push_back({ShapesOf(g)[order[i]]});
    ASSIGN_OR_RETURN(copies[i], cpu->Allocate(types[i].bytes()));
    if (i < 2) Widen({at[order[i]], problem.dtype}, floats(i));
    if (problem.dtype == DType::kTf32) RoundTo(Format::kTf32, 1, floats(i));
  }
  ASSIGN_OR_RETURN(const auto kernel, cpu->Compile(op, {{types[0], types[1]}, {types[2]}}));
  ASSIGN_OR_RETURN(const auto workspace, cpu->Allocate(kernel->workspace_bytes()));
  const Launch launch = {
      kernel.get(),
      {{copies[0]->address(), copies[1]->address()}, {copies[2]->address()}, workspace->address()}};
  ASSIGN_OR_RETURN(const auto recording, cpu->Record({{{launch}}}));
  RETURN_IF_ERROR(recording->Replay());
  Narrow(floats(2), {at[problem.result], problem.dtype});
  return absl::OkStatus();
}

}  // namespace

Planned PlanCall(const ConvolutionProblem& problem, Libraries& /*libraries*/) {
  if (problem.dtype == DType::kBf16 && emulator::Capability() < 80)
    return emulator::Refusal("bf16 needs sm_80");
  auto call = std::make_shared<emulator::Call>();
  for (int i = 0; i < kTensors; ++i)
    call->operands.push_back(
        {i, StorageBytes(problem.dtype, Elements(ShapesOf(problem.geometry)[i]))});
  call->run = [problem, faulty = emulator::Gpus()[emulator::CurrentDevice()].faulty](
                  std::span<void* const> at) {
    ABSL_CHECK_OK(Convolve(problem, at));
    if (faulty) static_cast<char*>(at[problem.result])[3] ^= 1;
  };
  return call;
}

std::string CudnnVersion() { return "cuDNN 0.0.0"; }

}  // namespace lockstep::ops::cuda
