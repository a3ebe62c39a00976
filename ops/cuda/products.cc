#include "ops/cuda/products.h"

#include <array>
#include <utility>

#include "ops/cuda/kernels/depthwise.h"
#include "ops/cuda/kernels/elementwise.h"
#include "ops/cuda/kernels/fp8.h"
#include "ops/cuda/matmul.h"
#include "ops/cuda/steps.h"
#include "ops/cuda/tiling.h"

namespace lockstep::ops::cuda {
namespace {

DeviceKernel CustomProduct(const GemmProblem& product) {
  const Tiling tiling = ChooseTiling(product);
  DeviceKernel kernel = CustomKernel(StartProduct, product, tiling);
  kernel.workspace = tiling.workspace_bytes(product);
  kernel.honours_mask = true;
  return kernel;
}

// The libraries' own ReLU may turn a NaN into 0, so ours follows them and brings the bias along.
bool HasBiasInEpilogue(const GemmProblem& product) {
  return product.pass == Pass::kForward && product.bias && !product.relu;
}

Slot EpilogueBias(Steps& steps, const GemmProblem& product) {
  return HasBiasInEpilogue(product)
             ? steps.Converted({{product.columns()}}, Slot::Input(2), product.dtype)
             : Slot();
}

void AddBiasAndRelu(Steps& steps, const GemmProblem& product) {
  if (product.pass != Pass::kForward || (!product.bias && !product.relu)) return;
  steps.Add(CustomKernel(StartBiasAndRelu, product.dtype, product.rows() * product.columns(),
                         product.columns(), product.relu));
}

void AddLinear(Steps& steps, const GemmProblem& product, const Signature& types, Slot second) {
  const Matrices left = {Slot::Input(0), product.dtype, types.inputs[0][1]};
  const Matrices right = {second, product.dtype, types.inputs[1][1]};
  AddByCublasLt(steps,
                {product.rows(),
                 product.columns(),
                 product.depth(),
                 product.pass == Pass::kWeightGrad ? left.Transposed() : left,
                 product.pass == Pass::kForward ? right.Transposed() : right,
                 {Slot::Output(0), types.outputs[0].dtype, product.columns()}},
                EpilogueBias(steps, product));
  if (!HasBiasInEpilogue(product)) AddBiasAndRelu(steps, product);
}

void AddConvolution(Steps& steps, const GemmProblem& product, const TensorType& result,
                    Slot second) {
  using enum ConvolutionProblem::Tensor;
  // cuDNN's compiled engines have one type for all three.
  const bool widens = IsNarrow(product.dtype) && !IsNarrow(result.dtype);
  const Slot made = widens ? steps.Reserve(2 * result.elements()) : Slot::Output(0);
  const Slot first = Slot::Input(0);
  const auto [tensor, slots] =
      product.pass == Pass::kForward     ? std::pair(kY, std::vector{first, second, made})
      : product.pass == Pass::kInputGrad ? std::pair(kX, std::vector{made, second, first})
                                         : std::pair(kWeight, std::vector{second, made, first});
  steps.Call(PlanCall(ConvolutionProblem{product.geometry, product.dtype, tensor},
                      steps.target().libraries),
             slots);
  if (widens) steps.Convert({result.shape, product.dtype}, made, result.dtype, Slot::Output(0));
  AddBiasAndRelu(steps, product);
}

bool UsesCustomKernel(const GemmProblem& product, const Target& target) {
  return !IsNarrow(product.dtype) && product.geometry.groups == 1 &&
         (product.pass != Pass::kInputGrad || product.geometry.window.stride.area() == 1) &&
         target.products == Products::kByShape && !LibraryIsFaster(product);
}

}  // namespace

Built BuildProduct(const GemmProblem& product, const Signature& types, const Target& target) {
  if (!SupportsMatmulIn(target, product.dtype)) {
    GemmProblem wide = product;
    wide.dtype = DType::kF32;
    return ThroughFloats(types, target, std::bind_front(BuildProduct, wide));
  }
  if (UsesCustomKernel(product, target) && !IsNarrow(types.inputs[1].dtype))
    return CustomProduct(product);
  Steps steps(target);
  const Slot second = steps.WeightAs(types.inputs[1], product.dtype);
  if (UsesCustomKernel(product, target)) {
    steps.Add(CustomProduct(product), {Slot::Input(0), second, Slot::Input(2)}, {Slot::Output(0)});
  } else if (types.inputs[0].rank() == 2) {
    AddLinear(steps, product, types, second);
  } else if (Depthwise::Takes(product.geometry)) {
    const Depthwise depthwise = {product, types.outputs[0].dtype};
    steps.Add(WithWorkspace(depthwise.workspace_bytes(), CustomKernel(StartDepthwise, depthwise)),
              {Slot::Input(0), second, Slot::Input(2)}, {Slot::Output(0)});
  } else {
    AddConvolution(steps, product, types.outputs[0], second);
  }
  if (product.has_bias_column()) {
    GemmProblem of_bias = product;
    of_bias.geometry.input_channels = 0;
    steps.Add(CustomProduct(of_bias), {Slot::Input(0), Slot::Input(1)},
              {Slot::Output(0), Slot::Output(1)});
  }
  return steps.Finish();
}

Built BuildFp8Product(const GemmProblem& product, const Signature& types, const Target& target) {
  const bool native = target.capability >= 89;
  const bool is_forward = product.pass == Pass::kForward;
  const int depth = Int(product.depth());
  const Fp8Factor left = {types.inputs[0].dtype,
                          Int(product.rows()),
                          depth,
                          product.pass == Pass::kWeightGrad,
                          !is_forward,
                          native};
  const Fp8Factor right = {
      types.inputs[1].dtype, Int(product.columns()), depth, !is_forward, false, native};
  Steps steps(target);
  const Slot left_copy = steps.Reserve(left.copy_bytes());
  steps.Add(CustomKernel(StartQuantise, left), {Slot::Input(0)}, {left_copy});
  const Slot right_copy = steps.Prepared(
      CustomKernel(StartQuantise, right), right.copy_bytes(),
      absl::StrCat("fp8 ", right.lines, " by ", depth, right.transposed ? " transposed" : ""));

  // Then cuBLASLt undoes the scales and adds the bias itself, and writes the result as it is
  // wanted.
  const DType result = types.outputs[0].dtype;
  const bool direct = native && result == DType::kBf16 && right.lines == right.padded_lines();
  const auto matrix = [&](const Fp8Factor& factor, int64_t lines, bool transposed) {
    const cudaDataType_t type = !native              ? CUDA_R_16F
                                : factor.is_gradient ? CUDA_R_8F_E5M2
                                                     : CUDA_R_8F_E4M3;
    return MatmulProblem::Matrix{.type = type,
                                 .rows = factor.padded_depth(),
                                 .columns = lines,
                                 .column_step = factor.padded_depth(),
                                 .transposed = transposed};
  };
  const MatmulProblem problem = {.a = matrix(right, right.padded_lines(), true),
                                 .b = matrix(left, left.lines, false),
                                 .d = {direct ? CUDA_R_16BF : CUDA_R_32F, right.padded_lines(),
                                       left.lines, right.padded_lines()},
                                 .has_bias = direct && HasBiasInEpilogue(product),
                                 .has_scales = direct};
  const Slot sums =
      direct ? Slot::Output(0) : steps.Reserve(int64_t{4} * left.lines * right.padded_lines());
  const std::array inverse_scales = {left_copy + Fp8Factor::kInverseScaleOffset,
                                     right_copy + Fp8Factor::kInverseScaleOffset};
  const Slot bias = direct ? EpilogueBias(steps, product) : Slot();
  steps.Call(PlanCall(problem, target.libraries),
             {right_copy + Fp8Factor::kValuesOffset, left_copy + Fp8Factor::kValuesOffset, sums,
              bias, inverse_scales[1], inverse_scales[0]});
  if (!direct) {
    steps.Add(CustomKernel(StartFp8Result, Fp8Result{result, left.lines, right.lines,
                                                     right.padded_lines(), product.relu}),
              {sums, inverse_scales[0], inverse_scales[1], Slot::Input(2)}, {Slot::Output(0)});
  } else if (!bias) {
    AddBiasAndRelu(steps, product);
  }
  return steps.Finish();
}

}  // namespace lockstep::ops::cuda
