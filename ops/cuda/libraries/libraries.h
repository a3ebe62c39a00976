#pragma once

#include <library_types.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ops/core/dtype.h"
#include "ops/core/window.h"
#include "ops/cuda/runtime.h"

// All that the back end asks of cuDNN and cuBLASLt, in their own terms. The emulator takes their
// place here. A problem that has no plan is an error: nothing falls back to other bits.
namespace lockstep::ops::cuda {

class Cudnn;
class CublasLt;

// Handles of the libraries, which no two streams may share. Each opens at its first use, since that
// is slow and small models need neither.
struct Libraries {
  std::shared_ptr<Cudnn> cudnn;
  std::shared_ptr<CublasLt> cublas_lt;
  // In cuDNN's JSON. With it, plans are for that GPU and cannot be started. Attention then needs
  // the toolkit's stub of the driver.
  std::string described_gpu;
};

// A problem with its plan, which gives the same bits every time.
struct LibraryCall {
  virtual ~LibraryCall() = default;
  // Each problem lists its tensors. Those that it does not have are null.
  virtual absl::Status Start(Libraries& libraries, std::span<void* const> tensors, void* workspace,
                             cudaStream_t stream) const = 0;

  int64_t workspace_bytes = 0;
  // The library's choice.
  std::string engine;
};

using Planned = absl::StatusOr<std::shared_ptr<const LibraryCall>>;

// d = scale * a * b, in cuBLASLt's column-major matrices and with fp32 sums.
struct MatmulProblem {
  enum Tensor : uint8_t { kA, kB, kD, kBias, kScaleOfA, kScaleOfB, kTensors };

  // As it is stored.
  struct Matrix {
    cudaDataType_t type;
    int64_t rows;
    int64_t columns;
    int64_t column_step;
    int64_t batch_step = 0;
    // Of its address, in bytes.
    uint32_t alignment = 256;
    bool transposed = false;
  };

  Matrix a;
  Matrix b;
  Matrix d;
  int32_t batch = 1;
  float scale = 1;
  bool tf32 = false;
  // To what d holds.
  bool adds = false;
  // One for each of d's rows, in its type.
  bool has_bias = false;
  // FP8 factors each have a float that they are multiplied by.
  bool has_scales = false;
};

// Of images and weights with their channels last.
struct ConvolutionProblem {
  enum Tensor : uint8_t { kX, kWeight, kY, kTensors };

  Geometry geometry;
  DType dtype;
  // The other two are read.
  Tensor result;
};

// Of 16-bit tensors. The gradient reads all that the forward pass writes.
struct AttentionProblem {
  enum Tensor : uint8_t {
    kQ,
    kK,
    kV,
    kY,
    kDy,
    kDq,
    kDk,
    kDv,
    // fp32 [batch, heads, queries].
    kStatistics,
    kBias,
    // One int64 each.
    kSeed,
    kOffset,
    // int32 [batch] each.
    kQueryLengths,
    kKeyLengths,
    // If it is ragged, one for each of the first eight: int32 [batch + 1], in elements.
    kStarts,
    kTensors = kStarts + kStatistics
  };

  // Whether the tensor has a row for each key. The others have one for each query.
  static constexpr bool HasRowPerKey(int tensor) {
    return tensor == kK || tensor == kV || tensor == kDk || tensor == kDv;
  }

  // In elements, by batch, head, token and then what is left.
  struct View {
    std::array<int64_t, 4> sizes;
    std::array<int64_t, 4> steps;
  };

  DType dtype;
  bool backward = false;
  std::array<View, kStatistics> views;
  std::optional<View> bias;
  float scale = 1;
  float dropout = 0;
  bool causal = false;
  // If not 0, a causal query sees only so many keys.
  int64_t window = 0;
  // Tokens beyond a sample's length are not seen, and their results are arbitrary.
  bool has_lengths = false;
  // If not 0, the samples lie end to end among so many tokens.
  int64_t ragged_tokens = 0;
};

Planned PlanCall(const MatmulProblem& problem, Libraries& libraries);
Planned PlanCall(const ConvolutionProblem& problem, Libraries& libraries);
Planned PlanCall(const AttentionProblem& problem, Libraries& libraries);

// "cuDNN 9.19.0" and "cuBLASLt 13.1.0".
std::string CudnnVersion();
std::string CublasLtVersion();

}  // namespace lockstep::ops::cuda
