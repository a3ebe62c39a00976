#include "ops/cuda/products.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/cuda/cublas_lt.h"
#include "ops/cuda/cudnn.h"
#include "ops/cuda/kernels/convert.h"
#include "ops/cuda/kernels/elementwise.h"
#include "ops/cuda/tiling.h"

namespace lockstep::ops::cuda {
namespace {

using Built = absl::StatusOr<DeviceKernel>;

DeviceKernel OwnProduct(const GemmProblem& product) {
  const Tiling tiling = ChooseTiling(product);
  DeviceKernel kernel = Own(StartProduct, product, tiling);
  kernel.workspace = tiling.workspace_bytes(product);
  kernel.honours_mask = true;
  return kernel;
}

// Runs `kernel` on what rewire(pointers) makes of each branch's.
template <class Rewire>
DeviceKernel Rewired(DeviceKernel kernel, Rewire rewire) {
  kernel.start = [rewire, start = kernel.start](LaunchContext& context, Libraries& libraries) {
    const Branches given = context.branches;
    for (int i = 0; i < context.count; ++i) context.branches.at[i] = rewire(given.at[i]);
    absl::Status status = start(context, libraries);
    context.branches = given;
    return status;
  };
  return kernel;
}

// Runs `kernel` with its factors, its result and its workspace at these bytes of the workspace.
DeviceKernel InWorkspace(DeviceKernel kernel, std::array<int64_t, 4> offsets) {
  kernel.workspace += offsets[3];
  return Rewired(std::move(kernel), [offsets](const Pointers& at) {
    const auto place = [&](int i) { return at.workspace + offsets[i] / 4; };
    return Pointers{{place(0), place(1), at.input[2]}, {place(2)}, place(3)};
  });
}

Built ByLibrary(GemmProblem product, bool is_linear, Libraries& libraries) {
  // The libraries' own ReLU may turn a NaN into 0, so ours follows them and brings the bias along.
  const bool in_epilogue = is_linear && product.pass == Pass::kForward && product.bias &&
                           !product.relu && !IsNarrow(product.dtype);
  ASSIGN_OR_RETURN(DeviceKernel bare, is_linear ? BuildWithCublasLt(product, in_epilogue, libraries)
                                                : BuildWithCudnn(product, libraries));
  if (product.has_bias_column()) {
    product.geometry.input_channels = 0;
    return Then(std::move(bare), OwnProduct(product));
  }
  if (in_epilogue || (!product.bias && !product.relu)) return bare;
  return Then(std::move(bare),
              Own(StartBiasAndRelu, product.dtype, product.rows() * product.columns(),
                  product.columns(), product.relu));
}

// For a 16-bit product that this GPU, or its libraries, cannot compute as it is.
Built ThroughFloats(GemmProblem product, const Signature& types, const Target& target) {
  const DType narrow = std::exchange(product.dtype, DType::kF32);
  ASSIGN_OR_RETURN(DeviceKernel wide, BuildProduct(product, types, target));
  const std::array counts = {static_cast<int>(types.inputs[0].elements()),
                             static_cast<int>(types.inputs[1].elements()),
                             static_cast<int>(types.outputs[0].elements())};
  std::array<int64_t, 4> offsets = {};
  for (int i = 0; i < 3; ++i)
    offsets[i + 1] = offsets[i] + RoundUp(counts[i] * int64_t{4}, kAlignment);
  const auto widen = [&](int i) {
    return Rewired(Own(StartConversion, Conversion{counts[i], narrow, DType::kF32}),
                   [=](const Pointers& at) {
                     return Pointers{{at.input[i]}, {at.workspace + offsets[i] / 4}};
                   });
  };
  const DeviceKernel finish = Rewired(
      Own(StartConversion, Conversion{counts[2], DType::kF32, narrow}), [=](const Pointers& at) {
        return Pointers{{at.workspace + offsets[2] / 4}, {at.output[0]}};
      });
  return Then(Then(Then(widen(0), widen(1)), InWorkspace(std::move(wide), offsets)), finish);
}

}  // namespace

Built BuildProduct(const GemmProblem& product, const Signature& types, const Target& target) {
  const bool is_linear = types.inputs[0].rank() == 2;
  if (IsNarrow(product.dtype)) {
    if (product.dtype == DType::kF16 || target.capability >= 80) {
      Built native = ByLibrary(product, is_linear, target.libraries);
      if (!absl::IsUnimplemented(native.status())) return native;
    }
    return ThroughFloats(product, types, target);
  }
  const bool can_be_own =
      product.geometry.groups == 1 &&
      (product.pass != Pass::kInputGrad || product.geometry.window.stride.area() == 1);
  const bool wants_library = target.products == Products::kLibraries || LibraryIsFaster(product);
  if (can_be_own && !wants_library) return OwnProduct(product);
  Built built = ByLibrary(product, is_linear, target.libraries);
  const bool falls_back = can_be_own && target.products != Products::kLibraries;
  if (falls_back && absl::IsUnimplemented(built.status())) return OwnProduct(product);
  return built;
}

Built BuildFp8Product(const GemmProblem& product, const Signature& types, const Target& target) {
  Fp8Product fp8 = {product, types.inputs[0].dtype, types.inputs[1].dtype, types.outputs[0].dtype,
                    target.capability >= 89};
  Built middle = BuildWithCublasLt(fp8, target.libraries);
  if (absl::IsUnimplemented(middle.status()) && std::exchange(fp8.native, false)) {
    middle = BuildWithCublasLt(fp8, target.libraries);
  }
  RETURN_IF_ERROR(middle.status());
  const std::array offsets = {fp8.left_offset(), fp8.right_offset(), fp8.result_offset(),
                              fp8.bytes()};
  return Then(Then(Own(StartFp8Factors, fp8), InWorkspace(*std::move(middle), offsets)),
              Own(StartFp8Result, fp8));
}

}  // namespace lockstep::ops::cuda
