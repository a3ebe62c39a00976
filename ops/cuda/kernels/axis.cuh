#pragma once

#include "ops/core/window.h"
#include "ops/cuda/kernels/device.cuh"

namespace lockstep::ops::cuda {

// The sizes along the height or the width.
struct Axis {
  Axis(const Geometry& g, int64_t Extent::* side)
      : input(g.input.*side),
        output(g.output.*side),
        stride(g.window.stride.*side),
        kernel(g.window.kernel.*side),
        padding(g.window.padding.*side),
        dilation(g.window.dilation.*side) {}

  __device__ int WindowStart(int window) const { return window * stride.value - padding; }

  // The windows that cover a place in the input, where there is no dilation.
  __device__ int FirstWindow(int place) const {
    return Divide(max(0, place + padding - kernel + stride.value), stride).quotient;
  }
  __device__ int LastWindow(int place) const {
    return min(Divide(place + padding, stride).quotient, output.value - 1);
  }

  // What a tap of an output reads, or which output reads an input at a tap. -1 if there is none.
  __device__ int Across(bool forward, int place, int tap) const {
    if (forward) {
      place = place * stride.value - padding + tap * dilation;
      return place >= 0 && place < input.value ? place : -1;
    }
    place += padding - tap * dilation;
    if (place < 0) return -1;
    const auto [reader, rest] = Divide(place, stride);
    return rest == 0 && reader < output.value ? reader : -1;
  }

  Divisor input;
  Divisor output;
  Divisor stride;
  int kernel;
  int padding;
  int dilation;
};

}  // namespace lockstep::ops::cuda
