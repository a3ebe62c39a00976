#pragma once

#include "ops/core/window.h"
#include "ops/cuda/kernels/device.cuh"

// Tensors seen as matrices of lines, with spots along each line. Neighbouring spots are neighbours
// in memory, in whole fours if `packed`. A line and a spot are worked out apart, since a thread
// keeps one of them while it moves along the other. All that lies outside a matrix is zero.

namespace lockstep::ops::cuda {

struct Source {
  const float* address;
  bool exists;
};

struct Offset {
  int floats;
  bool exists;
};

struct Dense {
  Dense(int64_t lines, int64_t spots) : lines(lines), spots(spots), packed(spots % 4 == 0) {}

  __device__ Offset Line(int line) const { return {line * spots, line < lines}; }
  __device__ Offset Spot(int spot) const { return {spot, spot < spots}; }
  __device__ Source Find(const float* tensor, Offset line, Offset spot) const {
    return {tensor + (line.floats + spot.floats), line.exists && spot.exists};
  }

  int lines;
  int spots;
  bool packed;
};

// A weight with a line for each tap and output channel, and a spot for each input channel.
struct WeightByTap : Dense {
  explicit WeightByTap(const Geometry& g)
      : Dense(g.window.kernel.area() * g.output_channels, g.input_channels),
        output_channels(g.output_channels),
        taps(g.window.kernel.area()) {}

  __device__ Offset Line(int line) const {
    const auto [tap, channel] = Divide(line, output_channels);
    return {(channel * taps + tap) * spots, line < lines};
  }

  Divisor output_channels;
  int taps;
};

// Images with a line for each position of a window, and a spot for each tap and channel.
struct Patches {
  struct Place {
    int floats;
    int y;
    int x;
  };

  // Far enough down to be outside any image, alone or twice.
  static constexpr int kNowhere = 1 << 29;

  // What each output of a convolution reads.
  static Patches OfInput(const Geometry& g) { return {g, g.input, g.input_channels, g.output, 1}; }

  // The outputs that read each input.
  static Patches OfOutput(const Geometry& g) {
    return {g, g.output, g.output_channels, g.input, -1};
  }

  Patches(const Geometry& g, Extent image, int64_t channels, Extent positions, int direction)
      : lines(g.samples * positions.area()),
        spots(g.window.kernel.area() * channels),
        packed(channels % 4 == 0),
        height(image.height),
        width(image.width),
        channels(channels > 0 ? channels : 1),
        positions_down(positions.height),
        positions_across(positions.width),
        kernel_width(g.window.kernel.width),
        stride_y(g.window.stride.height),
        stride_x(g.window.stride.width),
        top(-direction * g.window.padding.height),
        left(-direction * g.window.padding.width),
        down(direction * g.window.dilation.height),
        across(direction * g.window.dilation.width) {}

  __device__ Place Line(int line) const {
    const auto [rows, column] = Divide(line, positions_across);
    const auto [sample, row] = Divide(rows, positions_down);
    const int y = top + row * stride_y;
    const int x = left + column * stride_x;
    return {((sample * height + y) * width + x) * channels.value, line < lines ? y : kNowhere, x};
  }

  __device__ Place Spot(int spot) const {
    const auto [tap, channel] = Divide(spot, channels);
    const auto [row, column] = Divide(tap, kernel_width);
    const int y = down * row;
    const int x = across * column;
    return {(y * width + x) * channels.value + channel, spot < spots ? y : kNowhere, x};
  }

  __device__ Source Find(const float* tensor, Place line, Place spot) const {
    return {tensor + (line.floats + spot.floats),
            static_cast<unsigned>(line.y + spot.y) < static_cast<unsigned>(height) &&
                static_cast<unsigned>(line.x + spot.x) < static_cast<unsigned>(width)};
  }

  int lines;
  int spots;
  bool packed;
  int height;
  int width;
  Divisor channels;
  Divisor positions_down;
  Divisor positions_across;
  Divisor kernel_width;
  int stride_y;
  int stride_x;
  int top;
  int left;
  // From one tap to the next.
  int down;
  int across;
};

static __device__ const Four kOneThenZeros = {{1, 0, 0, 0}};

// Patches with a 1 after the end of each line.
struct PatchesAndOne : Patches {
  struct PlaceOrOne : Place {
    bool is_one;
  };

  __device__ PlaceOrOne Spot(int spot) const { return {Patches::Spot(spot), spot == spots}; }
  __device__ Source Find(const float* tensor, Place line, PlaceOrOne spot) const {
    return spot.is_one ? Source{kOneThenZeros.values, true} : Patches::Find(tensor, line, spot);
  }
};

}  // namespace lockstep::ops::cuda
