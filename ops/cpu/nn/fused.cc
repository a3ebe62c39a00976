#include "ops/defs/fused.h"

#include <algorithm>
#include <vector>

#include "ops/cpu/nn/dispatch.h"
#include "ops/cpu/runtime/kernel.h"

namespace lockstep::ops::cpu {
namespace {

// One operand of a link.
struct Slot {
  enum class Kind : uint8_t { kInput, kOutput, kScratch };

  Address For(const Operands& at, int64_t row, float* scratch) const {
    if (kind == Kind::kScratch) return Address(scratch + index);
    return (kind == Kind::kInput ? at.inputs : at.outputs)[index] + row * row_floats * 4;
  }

  Kind kind;
  // For scratch memory, the place in it.
  size_t index;
  int64_t row_floats;
};

struct BuiltLink {
  // For a whole block, and for the last.
  std::vector<TiledKernel> kernels;
  std::vector<Slot> inputs;
  Slot output;
};

int64_t RowFloats(const Fused::Chain& chain, const TensorType& type) {
  return type[0] > 1 ? type.elements() / chain.rows : 0;
}

Signature ForRows(Signature types, int64_t all_rows, int64_t rows) {
  for (Types* operands : {&types.inputs, &types.outputs}) {
    for (TensorType& type : *operands) {
      if (type[0] > 1) type.shape[0] = type[0] / all_rows * rows;
    }
  }
  return types;
}

}  // namespace

template <>
Built Build(const Fused& op, const Signature& types) {
  const Fused::Chain& chain = *op.chain;
  int64_t widest = 1;
  for (const Fused::Link& link : chain.links) {
    widest = std::max(
        {widest, RowFloats(chain, link.types.inputs[0]), RowFloats(chain, link.types.outputs[0])});
  }
  const int64_t block = RoundUp(CeilDiv(kStreamingTile / 2, widest), widest < 16 ? 16 : 1);
  const int64_t blocks = CeilDiv(chain.rows, block);

  std::vector<BuiltLink> links;
  int64_t results = 0;
  int64_t workspace = 0;
  int64_t inner_scratch = 0;
  for (const Fused::Link& link : chain.links) {
    BuiltLink built;
    for (const int64_t index : {int64_t{0}, blocks - 1}) {
      const int64_t rows = Piece(chain.rows, block, index).size();
      ASSIGN_OR_RETURN(built.kernels.emplace_back(),
                       BuildAny(link.op, ForRows(link.types, chain.rows, rows)));
      workspace = std::max(workspace, RoundUpToCacheLine(built.kernels.back().workspace_floats));
      inner_scratch = std::max(inner_scratch, built.kernels.back().scratch_floats);
    }
    for (size_t i = 0; i < link.inputs.size(); ++i) {
      const size_t source = link.inputs[i];
      built.inputs.push_back(
          source < types.inputs.size()
              ? Slot{Slot::Kind::kInput, source, RowFloats(chain, link.types.inputs[i])}
              : links[source - types.inputs.size()].output);
    }
    const int64_t row_floats = RowFloats(chain, link.types.outputs[0]);
    if (const auto kept = std::ranges::find(chain.outputs, links.size());
        kept != chain.outputs.end()) {
      built.output = {Slot::Kind::kOutput, static_cast<size_t>(kept - chain.outputs.begin()),
                      row_floats};
    } else {
      built.output = {Slot::Kind::kScratch, static_cast<size_t>(results), 0};
      results += PaddedStride(block * row_floats);
    }
    links.push_back(std::move(built));
  }

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(blocks, [&](int64_t tile, float* scratch) {
      // Kept, so that a step allocates nothing.
      thread_local Operands own = {{}, {Address()}};
      own.workspace = Address(scratch + results);
      for (const BuiltLink& link : links) {
        own.inputs.clear();
        for (const Slot& slot : link.inputs)
          own.inputs.push_back(slot.For(at, tile * block, scratch));
        own.outputs[0] = link.output.For(at, tile * block, scratch);
        link.kernels[tile + 1 == blocks ? 1 : 0].run(own, Tiles(scratch + results + workspace));
      }
    });
  };
  return TiledKernel{.scratch_floats = results + workspace + inner_scratch, .run = run};
}

}  // namespace lockstep::ops::cpu
