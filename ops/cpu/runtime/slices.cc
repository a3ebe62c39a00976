#include "ops/cpu/runtime/slices.h"

#include <algorithm>
#include <array>
#include <vector>

namespace lockstep::ops::cpu {

Built InSlices(const Signature& types, absl::FunctionRef<Built(const Signature&)> build) {
  const int64_t slices = types.outputs[0][0];
  const int64_t size = CeilDiv(kStreamingTile / 4 * slices,
                               std::max(types.inputs[0].elements(), types.outputs[0].elements()));
  const int64_t count = CeilDiv(slices, size);
  if (count == 1) return build(types);

  // In bytes, from one slice to the next.
  std::vector<int64_t> input_steps;
  std::vector<int64_t> output_steps;
  for (const TensorType& type : types.inputs)
    input_steps.push_back(type[0] == 1 ? 0 : type.bytes() / slices);
  for (const TensorType& type : types.outputs) output_steps.push_back(type.bytes() / slices);

  // For a whole tile, and for the last.
  std::array<TiledKernel, 2> kernels;
  for (const int last : {0, 1}) {
    Signature part = types;
    const int64_t own = Piece(slices, size, last * (count - 1)).size();
    for (size_t i = 0; i < part.inputs.size(); ++i) {
      if (input_steps[i] > 0) part.inputs[i].shape[0] = own;
    }
    for (TensorType& type : part.outputs) type.shape[0] = own;
    ASSIGN_OR_RETURN(kernels[last], build(part));
  }
  const int64_t workspace =
      RoundUpToCacheLine(std::max(kernels[0].workspace_floats, kernels[1].workspace_floats));

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(count, [&](int64_t tile, float* scratch) {
      // Kept, so that a step allocates nothing.
      thread_local Operands own;
      own = at;
      for (size_t i = 0; i < input_steps.size(); ++i)
        own.inputs[i] = at.inputs[i] + tile * size * input_steps[i];
      for (size_t i = 0; i < output_steps.size(); ++i)
        own.outputs[i] = at.outputs[i] + tile * size * output_steps[i];
      own.workspace = Address(scratch);
      kernels[tile + 1 == count ? 1 : 0].run(own, Tiles(scratch + workspace));
    });
  };
  return TiledKernel{
      .scratch_floats = workspace + std::max(kernels[0].scratch_floats, kernels[1].scratch_floats),
      .run = run};
}

}  // namespace lockstep::ops::cpu
