#pragma once

// A kernel's parameters. Generated kernels include this too.
namespace lockstep::ops::cuda {

// One launch can run a kernel for this many branches.
inline constexpr int kMaxBranches = 8;

// One branch's Operands, in a form that kernels can take. Absent ones are null.
struct Pointers {
  const float* input[8];
  float* output[6];
  float* workspace;
  // If set, the first output is zeroed wherever this is not positive: a fused ReluGrad.
  const float* mask;
};

struct Branches {
  Pointers at[kMaxBranches];
};

// What a generated kernel is told at its launch, so that all layers and lengths share its code.
struct RowArguments {
  int rows;
  // By link, for dropout.
  unsigned streams[32];
};

}  // namespace lockstep::ops::cuda
