#pragma once

#include "ops/core/function.h"
#include "ops/cuda/kernels/launch_context.h"

namespace lockstep::ops::cuda {

cudaError_t StartAdd(DType dtype, int elements, bool relu, LaunchContext& context);
cudaError_t StartRelu(DType dtype, int elements, LaunchContext& context);
cudaError_t StartReluGrad(DType dtype, int elements, LaunchContext& context);

// With a second input, it gives the gradient.
cudaError_t StartUnary(DType dtype, int elements, Function function, LaunchContext& context);
// Also for GateGrad.
cudaError_t StartGate(DType dtype, int elements, Function function, LaunchContext& context);
cudaError_t StartRotary(DType dtype, int elements, int heads, int width, bool backwards,
                        LaunchContext& context);

// Finishes the first output in place: adds the third input to each row, if there is one.
cudaError_t StartBiasAndRelu(DType dtype, int elements, int columns, bool relu,
                             LaunchContext& context);

struct DropoutRule {
  uint32_t stream;
  uint32_t threshold;
  float scale;
};

// Honours the mask.
cudaError_t StartDropout(DType dtype, const DropoutRule& rule, int samples, int sample_size,
                         LaunchContext& context);

cudaError_t StartUniform(uint32_t stream, bool shared, int samples, int sample_size,
                         LaunchContext& context);

}  // namespace lockstep::ops::cuda
