#include "ops/cuda/matmul.h"

#include <algorithm>
#include <numeric>

namespace lockstep::ops::cuda {
namespace {

// cuBLASLt is column-major, so it sees each of our matrices transposed.
MatmulProblem::Matrix AsStored(const Matrices& matrices, int64_t rows, int64_t columns, Slot start,
                               int64_t batch_step) {
  const cudaDataType_t type = matrices.dtype == DType::kBf16  ? CUDA_R_16BF
                              : matrices.dtype == DType::kF16 ? CUDA_R_16F
                                                              : CUDA_R_32F;
  const auto alignment = static_cast<uint32_t>(std::gcd(start.bytes, kAlignment));
  if (matrices.column_step == 1 && matrices.row_step >= columns)
    return {type, columns, rows, matrices.row_step, batch_step, alignment};
  return {type,
          rows,
          columns,
          std::max(matrices.column_step, rows),
          batch_step,
          alignment,
          /*transposed=*/true};
}

}  // namespace

void AddByCublasLt(Steps& steps, const BatchedProduct& product, Slot bias) {
  // A call has one axis of batches, and heads that share a matrix are not evenly spaced.
  const bool over_heads =
      product.heads > product.samples && product.left.group == 1 && product.right.group == 1;
  for (int call = 0; call < (over_heads ? product.samples : product.heads); ++call) {
    std::vector<Slot> tensors;
    const auto describe = [&](const Matrices& it, int64_t rows, int64_t columns) {
      tensors.push_back(it.start + StorageBytes(it.dtype, over_heads ? it.OffsetOf(call, 0)
                                                                     : it.OffsetOf(0, call)));
      return AsStored(it, rows, columns, tensors.back(),
                      over_heads ? it.head_step : it.sample_step);
    };
    // It computes the transposed result, with our right factor as its first.
    const MatmulProblem problem = {
        .a = describe(product.right, product.depth, product.columns),
        .b = describe(product.left, product.rows, product.depth),
        .d = describe(product.result, product.rows, product.columns),
        .batch = over_heads ? product.heads : product.samples,
        .scale = product.scale,
        .tf32 = product.left.dtype == DType::kTf32 && steps.target().capability >= 80,
        .adds = product.adds,
        .has_bias = static_cast<bool>(bias)};
    tensors.push_back(bias);
    tensors.resize(MatmulProblem::kTensors);
    steps.Call(PlanCall(problem, steps.target().libraries), tensors);
  }
}

void AddProduct(Steps& steps, const BatchedProduct& product) {
  const bool is_small =
      product.rows * product.columns * product.depth * product.samples * product.heads < 1 << 26;
  if (is_small && !IsNarrow(product.left.dtype) && steps.target().products == Products::kByShape) {
    steps.Add(CustomKernel(StartMultiply, product));
  } else {
    AddByCublasLt(steps, product);
  }
}

Built BuildMatMul(const MatMul& op, const Signature& types, const Target& target) {
  if (!SupportsMatmulIn(target, types.inputs[0].dtype))
    return ThroughFloats(types, target, std::bind_front(BuildMatMul, op));
  const auto whole = [](Slot start, const TensorType& type, bool transposed) {
    const Matrices matrices = {start, type.dtype, type[2], 1, type[1] * type[2]};
    return transposed ? matrices.Transposed() : matrices;
  };
  const TensorType& y = types.outputs[0];
  Steps steps(target);
  AddProduct(steps, {y[1], y[2], op.DepthOf(types.inputs[0]),
                     whole(Slot::Input(0), types.inputs[0], op.left_transposed),
                     whole(Slot::Input(1), types.inputs[1], op.right_transposed),
                     whole(Slot::Output(0), y, false), Int(y[0])});
  return steps.Finish();
}

}  // namespace lockstep::ops::cuda
