#include <algorithm>

#include "ops/cuda/kernels/axis.cuh"
#include "ops/cuda/kernels/depthwise.h"
#include "ops/cuda/kernels/numbers.cuh"

namespace lockstep::ops::cuda {
namespace {

constexpr int kChannels = Depthwise::kChannels;
constexpr int kColumns = kChannels / 4;
// How many pixels a block's threads cover at once.
constexpr int kPixels = kBlock / kColumns;

struct Images {
  static constexpr int kThreads = kBlock;

  __device__ int channel() const {
    return blockIdx.x % groups * kChannels + threadIdx.x % kColumns * 4;
  }

  Axis down;
  Axis across;
  int channels;
  // Of kChannels.
  int groups;
  int pixels;
};

// The forward pass, or the input's gradient.
template <class T, bool kForward>
struct Slide : Images {
  static constexpr int kTurns = 4;

  __device__ void operator()(const Pointers& at) const {
    __shared__ Four weights[Depthwise::kMaxTaps][kColumns];
    const int taps = down.kernel * across.kernel;
    const int first = blockIdx.x % groups * kChannels;
    for (int i = threadIdx.x; i < taps * min(kChannels, channels - first); i += kThreads)
      weights[i % taps][i / taps / 4][i / taps % 4] = Read<1, T>(at.input[1], first * taps + i)[0];
    __syncthreads();
    const int height = (kForward ? down.input : down.output).value;
    const int width = (kForward ? across.input : across.output).value;
    for (int turn = 0; turn < kTurns; ++turn) {
      const int pixel = (blockIdx.x / groups * kTurns + turn) * kPixels + threadIdx.x / kColumns;
      if (pixel >= pixels || channel() >= channels) return;
      const auto [line, x] = Divide(pixel, kForward ? across.output : across.input);
      const auto [sample, y] = Divide(line, kForward ? down.output : down.input);
      Four sums = at.input[2] != nullptr ? Load<4>(at.input[2] + channel()) : Four{};
      for (int row = 0; row < down.kernel; ++row) {
        const int other_y = down.Across(kForward, y, row);
        if (other_y < 0) continue;
#pragma unroll
        for (int column = 0; column < 7; ++column) {
          const int other_x = column < across.kernel ? across.Across(kForward, x, column) : -1;
          if (other_x < 0) continue;
          const Four values = Read<4, T>(
              at.input[0], ((sample * height + other_y) * width + other_x) * channels + channel());
          const Four weight = weights[row * across.kernel + column][threadIdx.x % kColumns];
          for (int i = 0; i < 4; ++i) sums[i] = fmaf(values[i], weight[i], sums[i]);
        }
      }
      for (int i = 0; i < 4; ++i) sums[i] = Rectify(sums[i], relu);
      Write<T>(sums, at.output[0], pixel * channels + channel());
    }
  }

  bool relu;
};

// A block takes one row of the window, which the grid's y axis counts, over one part of the pixels.
template <class T>
struct SumParts : Images {
  __device__ void operator()(const Pointers& at) const {
    __shared__ Four shares[kPixels][kColumns];
    const int part = blockIdx.x / groups;
    const int run = (pixels + parts - 1) / parts;
    Four sums[7] = {};
    for (int pixel = part * run + threadIdx.x / kColumns;
         pixel < min(pixels, (part + 1) * run) && channel() < channels; pixel += kPixels) {
      const auto [line, x] = Divide(pixel, across.output);
      const auto [sample, y] = Divide(line, down.output);
      const int other_y = down.Across(true, y, blockIdx.y);
      if (other_y < 0) continue;
      const Four dy = Read<4, T>(at.input[0], pixel * channels + channel());
#pragma unroll
      for (int column = 0; column < 7; ++column) {
        const int other_x = column < across.kernel ? across.Across(true, x, column) : -1;
        if (other_x < 0) continue;
        const Four values = Read<4, T>(
            at.input[1],
            ((sample * down.input.value + other_y) * across.input.value + other_x) * channels +
                channel());
        for (int i = 0; i < 4; ++i) sums[column][i] = fmaf(dy[i], values[i], sums[column][i]);
      }
    }
    const int own = blockIdx.x % groups * kChannels + threadIdx.x;
#pragma unroll
    for (int column = 0; column < 7; ++column) {
      if (column >= across.kernel) continue;
      shares[threadIdx.x / kColumns][threadIdx.x % kColumns] = sums[column];
      __syncthreads();
      if (threadIdx.x < kChannels && own < channels) {
        float total = 0;
        for (int i = 0; i < kPixels; ++i) total += shares[i][threadIdx.x / 4][threadIdx.x % 4];
        at.workspace[((part * channels + own) * down.kernel + blockIdx.y) * across.kernel +
                     column] = total;
      }
      __syncthreads();
    }
  }

  int parts;
};

struct AddParts {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    if (ThreadInGrid() >= elements) return;
    float sum = 0;
#pragma unroll 8
    for (int part = 0; part < parts; ++part) sum += at.workspace[part * elements + ThreadInGrid()];
    WriteOne(sum, {at.output[0], dtype}, ThreadInGrid());
  }

  DType dtype;
  int elements;
  int parts;
};

}  // namespace

int Depthwise::parts() const {
  return std::min(CeilDiv(depth(), 4 * kPixels), CeilDiv(1024, CeilDiv(geometry.groups, kChannels) *
                                                                   geometry.window.kernel.height));
}

cudaError_t StartDepthwise(const Depthwise& depthwise, LaunchContext& context) {
  const Geometry& g = depthwise.geometry;
  const Images images = {
      {g, &Extent::height},
      {g, &Extent::width},
      static_cast<int>(g.groups),
      static_cast<int>(CeilDiv(g.groups, kChannels)),
      static_cast<int>(g.samples *
                       (depthwise.pass == Pass::kInputGrad ? g.input : g.output).area())};
  return WithElement(depthwise.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t blocks = images.groups * CeilDiv(images.pixels, Slide<T, true>::kTurns * kPixels);
    if (depthwise.pass == Pass::kForward)
      return Start(Slide<T, true>{images, depthwise.relu}, context, blocks);
    if (depthwise.pass == Pass::kInputGrad)
      return Start(Slide<T, false>{images, false}, context, blocks);
    const int parts = depthwise.parts();
    const cudaError_t error =
        Start(SumParts<T>{images, parts}, context, images.groups * parts, images.down.kernel);
    const int elements = g.groups * g.window.kernel.area();
    return error != cudaSuccess ? error
                                : Start(AddParts{depthwise.result, elements, parts}, context,
                                        CeilDiv(elements, kBlock));
  });
}

}  // namespace lockstep::ops::cuda
