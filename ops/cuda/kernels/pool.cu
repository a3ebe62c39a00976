#include "ops/cuda/kernels/axis.cuh"
#include "ops/cuda/kernels/device.cuh"
#include "ops/cuda/kernels/pool.h"

namespace lockstep::ops::cuda {
namespace {

struct Pooling {
  static constexpr int kThreads = kBlock;

  Pooling(const Geometry& g, int64_t elements)
      : down(g, &Extent::height),
        across(g, &Extent::width),
        channels(g.input_channels),
        elements(elements) {}

  Axis down;
  Axis across;
  Divisor channels;
  // Of the tensor that is written.
  int elements;
};

template <class T, int kWidth>
struct Forward : Pooling {
  __device__ void operator()(const Pointers& at) const {
    const int index = kWidth * ThreadInGrid();
    if (index >= elements) return;
    const auto [pixel, channel] = Divide(index, channels);
    const auto [line, column] = Divide(pixel, across.output);
    const auto [sample, row] = Divide(line, down.output);
    const int top = down.WindowStart(row);
    const int left = across.WindowStart(column);

    Pack<kWidth> largest = {};
    Pack<kWidth, int> argmax;
    for (int i = 0; i < kWidth; ++i) argmax[i] = -1;
    for (int y = max(top, 0); y < min(top + down.kernel, down.input.value); ++y) {
#pragma unroll 2
      for (int x = max(left, 0); x < min(left + across.kernel, across.input.value); ++x) {
        const int source = (sample * down.input.value + y) * across.input.value + x;
        const auto value = Read<kWidth, T>(at.input[0], source * channels.value + channel);
        for (int i = 0; i < kWidth; ++i) {
          if (argmax[i] < 0 || value[i] > largest[i] || isnan(value[i])) {
            largest[i] = value[i];
            argmax[i] = (y - top) * across.kernel + x - left;
          }
        }
      }
    }
    for (int i = 0; i < kWidth; ++i) largest[i] = Rectify(largest[i], relu);
    Write<T>(largest, at.output[0], index);
    Store(argmax, reinterpret_cast<int*>(at.output[1]) + index);
  }

  bool relu;
};

// Each input gathers from its windows, so that overlapping windows need no atomics.
template <class T, int kWidth>
struct Backward : Pooling {
  __device__ void operator()(const Pointers& at) const {
    const int index = kWidth * ThreadInGrid();
    if (index >= elements) return;
    const auto [pixel, channel] = Divide(index, channels);
    const auto [line, x] = Divide(pixel, across.input);
    const auto [sample, y] = Divide(line, down.input);

    Pack<kWidth> sum = {};
#pragma unroll 1
    for (int row = down.FirstWindow(y); row <= down.LastWindow(y); ++row) {
#pragma unroll 1
      for (int column = across.FirstWindow(x); column <= across.LastWindow(x); ++column) {
        const int window = (sample * down.output.value + row) * across.output.value + column;
        const int source = window * channels.value + channel;
        const auto dy = Read<kWidth, T>(at.input[0], source);
        const auto argmax = Load<kWidth>(reinterpret_cast<const int*>(at.input[1]) + source);
        const int tap =
            (y - down.WindowStart(row)) * across.kernel + x - across.WindowStart(column);
        for (int i = 0; i < kWidth; ++i) sum[i] += argmax[i] == tap ? dy[i] : 0;
      }
    }
    Write<T>(sum, at.output[0], index);
  }
};

template <template <class, int> class Body, class... More>
cudaError_t StartWidest(DType dtype, LaunchContext& context, const Pooling& pooling, More... more) {
  return WithElement(dtype, [&](auto element) {
    using T = decltype(element);
    if (pooling.channels.value % 4 == 0) {
      return Start(Body<T, 4>{pooling, more...}, context, CeilDiv(pooling.elements, 4 * kBlock));
    }
    return Start(Body<T, 1>{pooling, more...}, context, CeilDiv(pooling.elements, kBlock));
  });
}

}  // namespace

cudaError_t StartMaxPool(DType dtype, const Geometry& g, bool relu, LaunchContext& context) {
  return StartWidest<Forward>(dtype, context, Pooling(g, g.samples * g.output_size()), relu);
}

cudaError_t StartMaxPoolGrad(DType dtype, const Geometry& g, LaunchContext& context) {
  return StartWidest<Backward>(dtype, context, Pooling(g, g.samples * g.input_size()));
}

}  // namespace lockstep::ops::cuda
