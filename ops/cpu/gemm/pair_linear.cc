#include "ops/cpu/gemm/pair_linear.h"

#include <utility>

#include "ops/defs/attention.h"
#include "ops/defs/linear.h"

namespace lockstep::ops::cpu {
namespace {

using enum DType;

// Input 0 by the weight, or by its transpose.
TiledKernel ByWeight(const Signature& types, const PairEngine& engine, bool transposed, bool relu) {
  const GemmSizes n = {types.inputs[0].rows(), types.outputs[0].shape.back(),
                       types.inputs[0].shape.back()};
  const PairGemm gemm(engine, {.n = n, .b_depth_down = !transposed});
  return WithPackedWeight(
      gemm, {{nullptr, types.inputs[1].dtype}, transposed ? n.depth : n.columns},
      gemm.scratch_floats(), [=](const Operands& at, const Pair* weight, const Tiles& tiles) {
        gemm.Run({MatrixReader{{at.input(0), kBf16}, n.depth}, weight},
                 {{at.output(0), kBf16}, n.columns, 0, at.input(2), relu}, at.workspace.As<float>(),
                 tiles);
      });
}

// Input 0 by input 1.
TiledKernel OfInputs(const PairShape& shape, const Signature& types, const PairEngine& engine) {
  const PairGemm gemm(engine, shape);
  const GemmSizes n = shape.n;
  const auto run = [=, result = types.outputs[0].dtype](const Operands& at, const Tiles& tiles) {
    const MatrixReader a = {
        {at.input(0), kBf16}, shape.a_depth_down ? n.rows : n.depth, n.rows * n.depth};
    const MatrixReader b = {
        {at.input(1), kBf16}, shape.b_depth_down ? n.columns : n.depth, n.depth * n.columns};
    gemm.Run({a, nullptr, b}, {{at.output(0), result}, n.columns, n.rows * n.columns},
             at.workspace.As<float>(), tiles);
  };
  return {gemm.workspace_floats(), gemm.scratch_floats(), run};
}

}  // namespace

TiledKernel WithPackedWeight(const PairGemm& gemm, MatrixReader reader, int64_t scratch_floats,
                             RunWithWeight run) {
  const auto pack = [=](Address weight, Address packed, const Tiles& tiles) {
    MatrixReader from = reader;
    from.data.data = weight.As<void>();
    gemm.Pack(from, packed.As<Pair>(), tiles);
  };
  const int64_t workspace = RoundUpToCacheLine(gemm.workspace_floats());
  if (reader.data.dtype == kBf16) {
    return {workspace + gemm.packed_floats(), scratch_floats,
            [=](const Operands& at, const Tiles& tiles) {
              const Address packed = at.workspace + 4 * workspace;
              pack(at.inputs[1], packed, tiles);
              run(at, packed.As<Pair>(), tiles);
            }};
  }
  const TiledKernel packer = {
      0, gemm.scratch_floats(),
      [=](const Operands& at, const Tiles& tiles) { pack(at.inputs[0], at.outputs[0], tiles); }};
  return {workspace, scratch_floats,
          [run = std::move(run)](const Operands& at, const Tiles& tiles) {
            run(at, at.input<Pair>(1), tiles);
          },
          std::make_shared<TiledPacker>(packer, gemm.packed_floats(), gemm.layout())};
}

std::optional<TiledKernel> ProductInPairs(const Op& op, const Signature& types,
                                          const PairEngine& engine) {
  const TensorType& left = types.inputs[0];
  const TensorType& result = types.outputs[0];
  if (const auto* linear = op.As<Linear>()) return ByWeight(types, engine, true, linear->relu);
  if (op.Is<LinearInputGrad>()) return ByWeight(types, engine, false, false);
  if (op.Is<LinearWeightGrad>()) {
    return OfInputs({{left.shape.back(), types.inputs[1].shape.back(), left.rows()}, true, true},
                    types, engine);
  }
  const auto* product = op.As<MatMul>();
  if (product == nullptr) return std::nullopt;
  return OfInputs({{result[1], result[2], product->DepthOf(left)},
                   product->left_transposed,
                   !product->right_transposed,
                   result[0]},
                  types, engine);
}

}  // namespace lockstep::ops::cpu
