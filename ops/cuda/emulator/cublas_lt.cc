// cuBLASLt's matrix product, which is column-major.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <bit>

#include "ops/cuda/emulator/call.h"

namespace lockstep::ops::cuda {
namespace {

using emulator::Refusal;
using Matrix = MatmulProblem::Matrix;

bool IsFp8(const Matrix& matrix) {
  return matrix.type == CUDA_R_8F_E4M3 || matrix.type == CUDA_R_8F_E5M2;
}
int WidthOf(const Matrix& matrix) { return matrix.type == CUDA_R_32F ? 4 : IsFp8(matrix) ? 1 : 2; }

template <class Visit>
void WithElements(const Matrix& matrix, void* data, const Visit& visit) {
  if (matrix.type == CUDA_R_32F) visit(static_cast<float*>(data));
  if (matrix.type == CUDA_R_16F) visit(static_cast<__half*>(data));
  if (matrix.type == CUDA_R_16BF) visit(static_cast<__nv_bfloat16*>(data));
  if (matrix.type == CUDA_R_8F_E4M3) visit(static_cast<__nv_fp8_e4m3*>(data));
  if (matrix.type == CUDA_R_8F_E5M2) visit(static_cast<__nv_fp8_e5m2*>(data));
}

// Its rows, or its columns, one after another. TF32 is cut off here, and not rounded.
std::vector<float> LinesOf(const Matrix& matrix, void* data, int64_t batch, bool by_column,
                           bool tf32) {
  std::vector<float> values(matrix.rows * matrix.columns);
  WithElements(matrix, data, [&](const auto* elements) {
    for (int64_t column = 0; column < matrix.columns; ++column) {
      for (int64_t row = 0; row < matrix.rows; ++row) {
        const auto value = static_cast<float>(
            elements[batch * matrix.batch_step + column * matrix.column_step + row]);
        values[by_column ? column * matrix.rows + row : row * matrix.columns + column] =
            tf32 ? std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1FFFU) : value;
      }
    }
  });
  return values;
}

absl::Status CheckRules(const MatmulProblem& it) {
  const auto& [a, b, d] = std::tie(it.a, it.b, it.d);
  const auto [m, k] = a.transposed ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
  const auto [n, depth] =
      b.transposed ? std::pair(b.rows, b.columns) : std::pair(b.columns, b.rows);
  if (m != d.rows || n != d.columns || k != depth || d.transposed)
    return Refusal("the shapes do not fit");
  if (a.column_step < a.rows || b.column_step < b.rows || d.column_step < d.rows)
    return Refusal("columns overlap");
  if (it.has_bias && it.batch > 1) return Refusal("a batch has no bias");
  if (!IsFp8(a) || !IsFp8(b)) {
    const bool fits = a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F) &&
                      !it.has_scales && (a.type != CUDA_R_16BF || emulator::Capability() >= 80);
    return fits ? absl::OkStatus() : Refusal("the GPU has no product of these types");
  }
  if (emulator::Capability() < 89 || !a.transposed || b.transposed || it.tf32 ||
      (a.type == CUDA_R_8F_E5M2 && b.type == CUDA_R_8F_E5M2))
    return Refusal("FP8 needs sm_89, the TN layout, fp32 sums and an E4M3 factor");
  if (it.has_bias && d.type == CUDA_R_32F) return Refusal("an FP8 product's bias is never fp32");
  for (const Matrix& matrix : {a, b, d}) {
    if (matrix.rows * WidthOf(matrix) % 16 != 0 || matrix.column_step * WidthOf(matrix) % 16 != 0 ||
        matrix.alignment < 16)
      return Refusal("FP8 needs columns of whole 16 bytes");
  }
  return absl::OkStatus();
}

void Multiply(const MatmulProblem& it, std::span<void* const> at) {
  using enum MatmulProblem::Tensor;
  double scale = it.scale;
  if (it.has_scales)
    scale *= double{*static_cast<float*>(at[kScaleOfA])} * *static_cast<float*>(at[kScaleOfB]);
  for (int64_t batch = 0; batch < it.batch; ++batch) {
    const std::vector<float> left = LinesOf(it.a, at[kA], batch, it.a.transposed, it.tf32);
    const std::vector<float> right = LinesOf(it.b, at[kB], batch, !it.b.transposed, it.tf32);
    const int64_t depth = std::ssize(left) / it.d.rows;
    WithElements(it.d, at[kD], [&]<class T>(T* results) {
      for (int64_t i = 0; i < it.d.rows * it.d.columns; ++i) {
        const auto [column, row] = std::div(i, it.d.rows);
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += double{left[row * depth + k]} * right[column * depth + k];
        T& result = results[batch * it.d.batch_step + column * it.d.column_step + row];
        sum *= scale;
        if (it.adds) sum += static_cast<float>(result);
        if (it.has_bias) sum += static_cast<float>(static_cast<T*>(at[kBias])[row]);
        result = T(static_cast<float>(sum));
      }
    });
  }
}

}  // namespace

Planned PlanCall(const MatmulProblem& problem, Libraries& /*libraries*/) {
  using enum MatmulProblem::Tensor;
  RETURN_IF_ERROR(CheckRules(problem));
  auto call = std::make_shared<emulator::Call>();
  for (const auto& [tensor, it] : {std::pair{kA, problem.a}, {kB, problem.b}, {kD, problem.d}}) {
    const int64_t elements =
        (problem.batch - 1) * it.batch_step + (it.columns - 1) * it.column_step + it.rows;
    call->operands.push_back({tensor, elements * WidthOf(it), static_cast<int>(it.alignment)});
  }
  if (problem.has_bias) call->operands.push_back({kBias, problem.d.rows * WidthOf(problem.d), 256});
  if (problem.has_scales)
    call->operands.insert(call->operands.end(), {{kScaleOfA, 4}, {kScaleOfB, 4}});
  call->run = std::bind_front(Multiply, problem);
  return call;
}

std::string CublasLtVersion() { return "cuBLASLt 0.0.0"; }

}  // namespace lockstep::ops::cuda
