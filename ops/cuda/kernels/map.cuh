#pragma once

#include "ops/cuda/kernels/device.cuh"

namespace lockstep::ops::cuda {

// Gives each thread four elements: as one pack below `packed`, and one by one from there.
template <class Rule>
struct Map {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int first = 4 * ThreadInGrid();
    if (first + 4 <= packed) return rule.template Apply<4>(at, first);
    for (int i = first; i < min(first + 4, elements); ++i) rule.template Apply<1>(at, i);
  }

  Rule rule;
  int elements;
  int packed;
};

template <class Rule>
cudaError_t StartMap(const Rule& rule, int elements, int packed, LaunchContext& context) {
  return Start(Map<Rule>{rule, elements, packed}, context, CeilDiv(elements, 4 * kBlock));
}

}  // namespace lockstep::ops::cuda
