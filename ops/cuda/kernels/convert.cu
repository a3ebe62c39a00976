#include "ops/cuda/kernels/convert.h"
#include "ops/cuda/kernels/numbers.cuh"

namespace lockstep::ops::cuda {
namespace {

struct Convert : Conversion {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int index = 4 * ThreadInGrid();
    Four values = ReadFour({at.input[0], from}, index, elements);
    if (adds) {
      const Four terms = ReadFour({at.input[1], term}, index, elements);
      for (int i = 0; i < 4; ++i) values[i] += terms[i];
    } else if (at.input[1] != nullptr) {
      for (int i = 0; i < 4; ++i) values[i] *= *at.input[1];
    }
    WriteFour(values, {at.output[0], to}, index, elements);
  }
};

}  // namespace

cudaError_t StartConversion(const Conversion& conversion, LaunchContext& context) {
  return Start(Convert{conversion}, context, CeilDiv(conversion.elements, 4 * kBlock));
}

}  // namespace lockstep::ops::cuda
