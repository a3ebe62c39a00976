#include <algorithm>

#include "ops/core/function.h"
#include "ops/cuda/kernels/row.cuh"

namespace lockstep::ops::cuda {
namespace {

enum class Terms : uint8_t {
  kFirstInput,
  // With the second, if there is one.
  kProducts,
  // Of a LayerNormGrad: dy times the normalised x.
  kNormalisedProducts,
  kWorkspace,
};

// A block's threads take turns down its columns, and then add up in a tree.
struct ReduceColumns : Reduction {
  static constexpr int kThreads = kBlock;

  __device__ float TermAt(const Pointers& at, int row, int index) const {
    if (source == Terms::kWorkspace) return at.workspace[index];
    const float first = ReadOne({at.input[0], dtype}, index);
    if (source == Terms::kFirstInput || at.input[1] == nullptr) return first;
    const float second = ReadOne({at.input[1], dtype}, index);
    return first * (source == Terms::kProducts
                        ? second
                        : (second - at.input[2][2 * row]) * at.input[2][2 * row + 1]);
  }

  __device__ float Join(float a, float b) const {
    return largest ? ValueOf(Arithmetic::kMaximum, a, b) : a + b;
  }

  __device__ void operator()(const Pointers& at) const {
    __shared__ float shares[kThreads];
    const int across = (inner + columns - 1) / columns;
    const int sheet = blockIdx.x / across;
    const int column = blockIdx.x % across * columns + threadIdx.x % columns;
    const int slices = kThreads / columns;
    float sum = largest ? -INFINITY : 0;
    for (int row = blockIdx.y * slices + threadIdx.x / columns; row < terms && column < inner;
         row += parts * slices) {
      sum = Join(sum, TermAt(at, row, (sheet * terms + row) * inner + column));
    }
    for (int gap = kThreads / 2; gap >= columns; gap /= 2) {
      if (threadIdx.x >= gap && threadIdx.x < 2 * gap) shares[threadIdx.x] = sum;
      __syncthreads();
      if (threadIdx.x < gap) sum = Join(sum, shares[threadIdx.x + gap]);
    }
    if (threadIdx.x >= columns || column >= inner) return;
    if (parts > 1) {
      at.workspace[(sheet * parts + blockIdx.y) * inner + column] = sum;
    } else {
      WriteOne(sum * scale, {at.output[output], output == 0 ? dtype : DType::kF32},
               sheet * inner + column);
    }
  }

  Terms source;
  int output;
  float scale;
  bool largest;
};

cudaError_t StartReduceColumns(ReduceColumns body, LaunchContext& context) {
  const int64_t blocks = body.outer * CeilDiv(body.inner, body.columns);
  const cudaError_t error = Start(body, context, blocks, body.parts);
  if (error != cudaSuccess || body.parts == 1) return error;
  body.source = Terms::kWorkspace;
  body.terms = body.parts;
  body.parts = 1;
  return Start(body, context, blocks);
}

struct Normalise : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    const float mean = centres ? Sum([&](int i) { return At(at.input[0], i); }) / width : 0;
    const auto centred = [&](int i) { return At(at.input[0], i) - mean; };
    const float inv_std =
        1 / sqrtf(Sum([&](int i) { return centred(i) * centred(i); }) / width + epsilon);
    ForEach([&](int i) {
      const float y = centred(i) * inv_std;
      Set(at.output[0], i, at.input[1] ? fmaf(y, at.input[1][i], at.input[2][i]) : y);
    });
    if (threadIdx.x % kWarp < 2)
      at.output[1][2 * row() + threadIdx.x % 2] = threadIdx.x % 2 == 0 ? mean : inv_std;
  }

  float epsilon;
  bool centres;
};

struct NormaliseBackward : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    const float mean = at.input[2][2 * row()];
    const float inv_std = at.input[2][2 * row() + 1];
    const auto normalised = [&](int i) { return (At(at.input[1], i) - mean) * inv_std; };
    const auto scaled = [&](int i) {
      return At(at.input[0], i) * (at.input[3] ? at.input[3][i] : 1);
    };
    const float plain = centres ? Sum(scaled) / width : 0;
    const float product = Sum([&](int i) { return scaled(i) * normalised(i); }) / width;
    ForEach([&](int i) {
      Set(at.output[0], i, inv_std * (scaled(i) - plain - normalised(i) * product));
    });
  }

  bool centres;
};

struct SoftmaxRows : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    Softmax([&](int i) { return At(at.input[0], i); },
            [&](int i, float y) { Set(at.output[0], i, y); });
  }
};

struct SoftmaxGradRows : RowBody {
  __device__ void operator()(const Pointers& at) const {
    if (row() >= count) return;
    SoftmaxGrad([&](int i) { return At(at.input[0], i); },
                [&](int i) { return At(at.input[1], i); },
                [&](int i, float dx) { Set(at.output[0], i, dx); });
  }
};

template <class Body>
cudaError_t StartRows(const Body& body, LaunchContext& context) {
  return Start(body, context, body.blocks());
}

}  // namespace

Reduction::Reduction(DType dtype, int outer, int terms, int inner)
    : dtype(dtype), outer(outer), terms(terms), inner(inner), columns(1) {
  while (columns < std::min(inner, kWarp)) columns *= 2;
  // Each thread gets several terms, and the GPU several waves of blocks.
  parts =
      std::min(CeilDiv(terms, 8 * kBlock / columns), CeilDiv(512, outer * CeilDiv(inner, columns)));
}

cudaError_t StartReduce(const Reduction& reduction, float scale, bool largest,
                        LaunchContext& context) {
  return StartReduceColumns({reduction, Terms::kProducts, 0, scale, largest}, context);
}

cudaError_t StartLayerNorm(const Rows& rows, float epsilon, bool centred, LaunchContext& context) {
  return StartRows(Normalise{{rows}, epsilon, centred}, context);
}

cudaError_t StartLayerNormGrad(const Rows& rows, const Reduction& columns, bool centred,
                               LaunchContext& context) {
  cudaError_t error = cudaSuccess;
  // These come first, since dx may overwrite dy.
  if (context.branches.at[0].input[3] != nullptr) {
    error = StartReduceColumns({columns, Terms::kNormalisedProducts, 1, 1, false}, context);
    if (error == cudaSuccess)
      error = StartReduceColumns({columns, Terms::kFirstInput, 2, 1, false}, context);
  }
  return error != cudaSuccess ? error : StartRows(NormaliseBackward{{rows}, centred}, context);
}

cudaError_t StartSoftmax(const Rows& rows, LaunchContext& context) {
  return StartRows(SoftmaxRows{{rows}}, context);
}

cudaError_t StartSoftmaxGrad(const Rows& rows, LaunchContext& context) {
  return StartRows(SoftmaxGradRows{{rows}}, context);
}

}  // namespace lockstep::ops::cuda
