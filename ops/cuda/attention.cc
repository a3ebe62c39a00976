#include "ops/cuda/attention.h"

#include "ops/cuda/fused_attention.h"
#include "ops/cuda/kernels/attention.h"
#include "ops/cuda/matmul.h"

namespace lockstep::ops::cuda {
namespace {

// `dtype` says whether the products may round their factors to TF32.
Built WithScores(const AttentionPass& pass, DType dtype, const Target& target) {
  const AttentionLayout& n = pass.n;
  const Shape shape = {n.batch, n.heads, n.queries, n.keys};
  if (Elements(shape) > kMaxElements) {
    return BadInput("its scores would be ", ToString(shape),
                    ", which is too many for the CUDA back end; lower shard_size");
  }
  Steps steps(target);
  const auto scores = [&] {
    return Matrices{steps.Reserve(4 * Elements(shape)),
                    dtype,
                    n.keys,
                    1,
                    n.heads * n.queries * n.keys,
                    n.queries * n.keys};
  };
  const auto in = [&](const AttentionLayout::Part& part) {
    return HeadsOf(part, Slot::kInput, dtype);
  };
  const auto out = [&](const AttentionLayout::Part& part) {
    return HeadsOf(part, Slot::kOutput, dtype);
  };
  const auto multiply = [&](BatchedProduct product, float scale = 1) {
    product.samples = Int(n.batch);
    product.heads = Int(n.heads);
    product.scale = scale;
    AddProduct(steps, product);
  };
  const Matrices weights = scores();
  multiply({n.queries, n.keys, n.q.width, in(n.q), in(n.k).Transposed(), weights}, n.scale);
  steps.Add(CustomKernel(StartScoresSoftmax, n, weights.start, /*drops=*/!pass.backward));
  if (!pass.backward) {
    multiply({n.queries, n.v.width, n.keys, weights, in(n.v), out(n.y)});
    return steps.Finish();
  }
  const Matrices gradients = scores();
  multiply({n.queries, n.keys, n.v.width, in(n.y), in(n.v).Transposed(), gradients});
  steps.Add(CustomKernel(StartScoresSoftmaxGrad, n, weights.start, gradients.start));
  multiply({n.queries, n.q.width, n.keys, gradients, in(n.k), out(n.dq)}, n.scale);
  multiply({n.keys, n.q.width, n.queries, gradients.Transposed(), in(n.q), out(n.dk)}, n.scale);
  multiply({n.keys, n.v.width, n.queries, weights.Transposed(), in(n.y), out(n.dv)});
  return steps.Finish();
}

}  // namespace

Built BuildAttention(const AttentionPass& pass, const Signature& types, const Target& target) {
  const DType dtype = types.inputs[0].dtype;
  if (!IsNarrow(dtype)) return WithScores(pass, dtype, target);
  if (FusesAttention(pass, target.capability)) return BuildFusedAttention(pass, types, target);
  // TF32 holds either 16-bit type.
  return ThroughFloats(types, target, [&](const Signature& /*wide*/, const Target& inner) {
    return WithScores(pass, DType::kTf32, inner);
  });
}

}  // namespace lockstep::ops::cuda
