#pragma once

#include "ops/core/window.h"
#include "ops/cuda/kernels/launch_context.h"

// A convolution and both its gradients, each as one matrix product whose operands are gathered
// straight from the tensors. A linear layer is a 1x1 convolution of one-pixel images.

namespace lockstep::ops::cuda {

enum class Pass : uint8_t { kForward, kInputGrad, kWeightGrad };

struct GemmProblem {
  Pass pass;
  // kInputGrad needs a stride of 1. With no input channels, kWeightGrad gives only dbias.
  Geometry geometry;
  // Whether kForward adds a bias, or kWeightGrad gives its gradient.
  bool bias = false;
  bool relu = false;
  // Of the factors and the result. Our own kernel takes the two that are stored as fp32.
  DType dtype = DType::kF32;

  constexpr int64_t rows() const {
    if (pass == Pass::kWeightGrad) return geometry.output_channels;
    return geometry.samples * (pass == Pass::kForward ? geometry.output : geometry.input).area();
  }

  constexpr int64_t columns() const {
    if (pass == Pass::kWeightGrad) return geometry.patch_size();
    return pass == Pass::kForward ? geometry.output_channels : geometry.input_channels;
  }

  // The number of terms in each sum.
  constexpr int64_t depth() const {
    if (pass == Pass::kWeightGrad) return geometry.samples * geometry.output.area();
    return geometry.window.kernel.area() *
           (pass == Pass::kForward ? geometry.input_channels : geometry.output_channels);
  }

  // dbias is one more column: that of an input which is always 1.
  constexpr bool has_bias_column() const { return pass == Pass::kWeightGrad && bias; }
  constexpr int64_t padded_columns() const {
    return RoundUp(columns() + (has_bias_column() ? 1 : 0), 4);
  }
};

// The work of one block. It takes `depth` terms at a time, shared among `slices` of its threads.
struct Tile {
  int rows;
  int columns;
  int depth;
  int thread_rows;
  int thread_columns;
  int slices;
  // How many k-tiles, of `depth` terms each, fit in shared memory.
  int stages;
};

inline constexpr Tile kTiles[] = {
    {64, 64, 32, 8, 8, 2, 2}, {64, 32, 32, 8, 4, 2, 3},   {64, 32, 16, 4, 4, 1, 2},
    {32, 32, 64, 4, 4, 4, 3}, {16, 16, 128, 4, 4, 16, 3},
};

struct Tiling {
  // An index into kTiles.
  int tile;
  // Each sum is cut into this many, for different blocks. A second kernel adds them in order.
  int splits;

  constexpr int64_t workspace_bytes(const GemmProblem& product) const {
    return splits == 1 ? 0 : splits * product.rows() * product.padded_columns() * 4;
  }
};

// Honours the mask.
cudaError_t StartProduct(const GemmProblem& product, const Tiling& tiling, LaunchContext& context);

}  // namespace lockstep::ops::cuda
