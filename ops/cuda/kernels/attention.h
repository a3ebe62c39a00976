#pragma once

#include "ops/cuda/kernels/launch_context.h"
#include "ops/cuda/kernels/slot.h"
#include "ops/defs/attention_math.h"

// What lies between the products of fp32 attention, whose scores pass through memory.
namespace lockstep::ops::cuda {

// Turns the scores into weights, and `drops` some of them.
cudaError_t StartScoresSoftmax(const AttentionLayout& n, Slot scores, bool drops,
                               LaunchContext& context);
// Turns the weights' gradients into the scores'. It also drops the weights, which the gradient of
// the values then needs.
cudaError_t StartScoresSoftmaxGrad(const AttentionLayout& n, Slot weights, Slot gradients,
                                   LaunchContext& context);

}  // namespace lockstep::ops::cuda
