#include "ops/cuda/fusion/generator.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/cuda/fusion/headers.h"
#include "ops/cuda/fusion/source.h"
#include "ops/cuda/kernels/reduce.h"
#include "ops/cuda/steps.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/row_form.h"

namespace lockstep::ops::cuda {

static_assert(RowForm::kMaxInputs <= std::size(Pointers().input) &&
              RowForm::kMaxOutputs <= std::size(Pointers().output) &&
              RowForm::kMaxLinks <= std::size(RowArguments().streams));

absl::StatusOr<GeneratedKernel> Generator::Compile(const std::string& text, const Target& target) {
  if (const auto known = by_text_.find(text); known != by_text_.end()) return known->second;
  KernelSource source = {text};
  for (const char* name :
       {"base/math.h", "base/philox.h", "ops/core/function.h", "ops/core/shard_info.h",
        "ops/cuda/kernels/pointers.h", "ops/cuda/fusion/rows.cuh"})
    source.headers.emplace_back(name, KernelHeaders().at(std::strrchr(name, '/') + 1));
  for (const char* name : {"cmath", "cstdint"})
    source.headers.emplace_back(name, KernelHeaders().at(absl::StrCat(name, ".cuh")));
  ASSIGN_OR_RETURN(const std::string cubin, CompileToCubin(source, target.capability));
  if (!target.libraries.described_gpu.empty()) return by_text_[text];
  ASSIGN_OR_RETURN(GeneratedKernel kernel, LoadGenerated(source, cubin));
  return by_text_[text] = std::move(kernel);
}

Built Generator::Build(const Fused& op, const Signature& types, const Target& target) {
  const ChainSource source = SourceOf(*op.chain, types.inputs.size());
  ASSIGN_OR_RETURN(const GeneratedKernel generated, Compile(source.text, target));
  const RowTiling& tiling = source.tiling;
  RowArguments arguments = {.rows = Int(tiling.rows)};
  for (size_t i = 0; i < op.chain->links.size(); ++i) {
    if (const auto* dropout = op.chain->links[i].op.As<Dropout>())
      arguments.streams[i] = dropout->stream;
  }
  int64_t blocks = CeilDiv(tiling.rows, tiling.groups);
  // Each group of threads leaves its own sums of the columns, so it takes several rows.
  if (!source.column_sums.empty()) blocks = std::min<int64_t>(blocks, (1 << 17) / tiling.threads());
  DeviceKernel kernel;
  kernel.start = [=](LaunchContext& context, Libraries& /*libraries*/) {
    return Check(
        generated(context.Configure(blocks, 1, tiling.threads()), context.branches, arguments),
        "launching a generated kernel");
  };
  if (source.column_sums.empty()) return kernel;

  Steps steps(target);
  const Reduction reduction(DType::kF32, 1, Int(blocks * tiling.groups), Int(tiling.width));
  std::vector<Slot> inputs(types.inputs.size());
  std::vector<Slot> outputs(types.outputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = Slot::Input(i);
  for (int i = 0; i < std::ssize(outputs); ++i)
    outputs[i] = source.column_sums.contains(i) ? steps.Reserve(4 * tiling.width * reduction.terms)
                                                : Slot::Output(i);
  steps.Add(std::move(kernel), inputs, outputs);
  for (const auto [output, scale] : source.column_sums)
    steps.Add(WithWorkspace(reduction.workspace_bytes(),
                            CustomKernel(StartReduce, reduction, scale, false)),
              {outputs[output]}, {Slot::Output(output)});
  return steps.Finish();
}

}  // namespace lockstep::ops::cuda
