#include "ops/cuda/linear_loss.h"

#include <algorithm>

#include "ops/cuda/kernels/linear_loss.h"
#include "ops/cuda/matmul.h"

namespace lockstep::ops::cuda {

Built BuildLinearCrossEntropy(const Signature& types, const Target& target) {
  const DType dtype = types.inputs[0].dtype;
  if (!SupportsMatmulIn(target, dtype))
    return ThroughFloats(types, target, BuildLinearCrossEntropy);
  const int64_t rows = types.inputs[0][0];
  const int64_t features = types.inputs[0][1];
  const int64_t classes = types.inputs[1][0];
  const int64_t row_step = RoundUp(classes, 64);
  // The logits of some rows at a time. Each chunk reads the weight, and adds to its gradient,
  // again.
  const int64_t room = target.products == Products::kLibraries ? 1 << 15 : 1 << 27;
  const int64_t at_once = std::min(rows, RoundUp(CeilDiv(rows, CeilDiv(rows * row_step, room)), 8));
  // Tensor cores want sizes that are multiples of 8, so the last few classes are a product apart.
  std::vector<Range> parts = {{classes / 8 * 8, classes}, {0, classes / 8 * 8}};
  std::erase_if(parts, [](Range part) { return part.size() == 0; });

  Steps steps(target);
  const Matrices weight = {steps.WeightAs(types.inputs[1], dtype), dtype, features};
  const Matrices logits = {steps.Reserve(4 * at_once * row_step), DType::kF32, row_step};
  const bool learns = types.outputs.size() > 1;
  const Matrices gradients = {!learns           ? Slot()
                              : IsNarrow(dtype) ? steps.Reserve(2 * at_once * row_step)
                                                : logits.start,
                              dtype, row_step};
  const Slot losses = steps.Reserve(4 * rows);
  for (int64_t first = 0; first < rows; first += at_once) {
    const int64_t count = std::min(at_once, rows - first);
    const Matrices x = Matrices{Slot::Input(0), dtype, features}.From(first, 0);
    for (const Range part : parts)
      AddProduct(steps, {count, part.size(), features, x, weight.From(part.begin, 0).Transposed(),
                         logits.From(0, part.begin)});
    steps.Add(
        CustomKernel(StartScoreRows, LogitRows{Int(count), Int(classes), Int(row_step), dtype}),
        {logits.start, Slot::Input(2) + 4 * first, Slot::Input(3)},
        {losses + 4 * first, gradients.start});
    if (!learns) continue;
    for (const Range part : parts) {
      const Matrices dy = gradients.From(0, part.begin);
      AddProduct(steps, {.rows = count,
                         .columns = features,
                         .depth = part.size(),
                         .left = dy,
                         .right = weight.From(part.begin, 0),
                         .result = Matrices{Slot::Output(1), dtype, features}.From(first, 0),
                         .adds = part != parts[0]});
      if (types.outputs.size() < 3) continue;
      AddProduct(steps,
                 {.rows = part.size(),
                  .columns = features,
                  .depth = count,
                  .left = dy.Transposed(),
                  .right = x,
                  .result = Matrices{Slot::Output(2), DType::kF32, features}.From(part.begin, 0),
                  .adds = first > 0});
    }
  }
  steps.Add(CustomKernel(StartAddLosses, Int(rows)), {losses, Slot::Input(3)}, {Slot::Output(0)});
  return steps.Finish();
}

}  // namespace lockstep::ops::cuda
