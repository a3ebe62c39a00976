#include "ops/cpu/runtime/widened.h"

#include <optional>
#include <utility>
#include <vector>

#include "ops/core/formats.h"
#include "ops/defs/elementwise.h"

namespace lockstep::ops::cpu {
namespace {

// An operand that has an fp32 copy in the workspace.
struct FloatCopy {
  size_t index;
  TensorType type;
  int64_t offset;
  std::optional<Format> rounding;
};

// One of the two is fp32.
void ConvertPiece(Numbers from, Numbers to, int64_t count) {
  if (to.dtype == DType::kBf16) return ToBf16(from.As<float>(), to.As<Bf16>(), count);
  if (from.dtype == DType::kBf16) return ToFloats(from.As<Bf16>(), to.As<float>(), count);
  if (IsNarrow(to.dtype)) return Narrow(std::span(from.As<float>(), count), to);
  Widen(from, std::span(to.As<float>(), count));
}

void Convert(Numbers from, Numbers to, int64_t count, const Tiles& tiles) {
  tiles.ForEachPiece(count, kStreamingTile, [&](Range piece) {
    ConvertPiece(from.From(piece.begin), to.From(piece.begin), piece.size());
  });
}

void Round(Format format, std::span<float> values, const Tiles& tiles) {
  const float scale = ScaleFor(format, values);
  tiles.ForEachPiece(std::ssize(values), kStreamingTile, [&](Range piece) {
    RoundTo(format, scale, values.subspan(piece.begin, piece.size()));
  });
}

}  // namespace

TiledKernel ThroughFloats(TiledKernel wide, const Op& op, const Signature& types) {
  const auto copy_of = [&](size_t index, const TensorType& type, std::optional<Format> rounding) {
    const int64_t offset = RoundUp(wide.workspace_floats * 4, kAlignment);
    wide.workspace_floats = offset / 4 + type.elements();
    return FloatCopy{index, type, offset, rounding};
  };
  std::vector<FloatCopy> inputs;
  for (size_t i = 0; i < types.inputs.size(); ++i) {
    const std::optional<Format> rounding = op.FactorFormat(types, i);
    if (rounding || IsNarrow(types.inputs[i].dtype)) {
      inputs.push_back(copy_of(i, types.inputs[i], rounding));
    }
  }
  std::vector<FloatCopy> outputs;
  for (size_t i = 0; i < types.outputs.size(); ++i) {
    if (IsNarrow(types.outputs[i].dtype)) outputs.push_back(copy_of(i, types.outputs[i], {}));
  }
  if (inputs.empty() && outputs.empty()) return wide;

  wide.run = [=, run = std::move(wide.run)](const Operands& at, const Tiles& tiles) {
    // Kept, so that a step allocates nothing. A thread runs one launch at a time.
    thread_local Operands floats;
    floats = at;
    for (const auto& [index, type, offset, rounding] : inputs) {
      auto* values = (floats.inputs[index] = at.workspace + offset).As<float>();
      Convert({at.input(index), type.dtype}, {values}, type.elements(), tiles);
      if (rounding) Round(*rounding, std::span(values, type.elements()), tiles);
    }
    for (const FloatCopy& output : outputs)
      floats.outputs[output.index] = at.workspace + output.offset;
    run(floats, tiles);
    for (const auto& [index, type, offset, rounding] : outputs) {
      Convert({floats.output(index)}, {at.output(index), type.dtype}, type.elements(), tiles);
    }
  };
  return wide;
}

TiledKernel WithRoundedWeight(TiledKernel kernel, int64_t count) {
  const auto round = [count](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(CeilDiv(count, kStreamingTile), [&](int64_t tile, float* scratch) {
      const Range piece = Piece(count, kStreamingTile, tile);
      auto* rounded = reinterpret_cast<Bf16*>(scratch);
      ToBf16(at.input(0) + piece.begin, rounded, piece.size());
      ToFloats(rounded, at.output(0) + piece.begin, piece.size());
    });
  };
  kernel.packer = std::make_shared<TiledPacker>(TiledKernel{0, kStreamingTile, round}, count,
                                                absl::StrCat(count, " rounded"));
  return kernel;
}

template <>
Built Build(const Cast& /*op*/, const Signature& types) {
  const DType from = types.inputs[0].dtype;
  const DType to = types.outputs[0].dtype;
  if (types.inputs.size() == 1 && !(IsNarrow(from) && IsNarrow(to))) {
    return TiledKernel{
        .run = [=, count = types.inputs[0].elements()](const Operands& at, const Tiles& tiles) {
          Convert({at.input(0), from}, {at.output(0), to}, count, tiles);
        }};
  }
  return TiledKernel{
      .scratch_floats = kStreamingTile, .run = [types](const Operands& at, const Tiles& tiles) {
        const int64_t count = types.inputs[0].elements();
        tiles.ForEach(CeilDiv(count, kStreamingTile), [&](int64_t tile, float* scratch) {
          const Range piece = Piece(count, kStreamingTile, tile);
          const std::span values(scratch, piece.size());
          Widen(Numbers{at.input(0), types.inputs[0].dtype}.From(piece.begin), values);
          if (at.input(1) != nullptr) {
            for (float& value : values) value *= *at.input(1);
          }
          Narrow(values, Numbers{at.output(0), types.outputs[0].dtype}.From(piece.begin));
        });
      }};
}

}  // namespace lockstep::ops::cpu
