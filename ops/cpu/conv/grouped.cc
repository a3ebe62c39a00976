#include "ops/cpu/conv/grouped.h"

#include <algorithm>
#include <utility>

namespace lockstep::ops::cpu {
namespace {

// An operand as a matrix. A band owns one contiguous run of floats in each of its rows.
struct Rows {
  int64_t count;
  // In floats: a row of the whole and of the band's copy, and the run.
  int64_t whole_length;
  int64_t band_length;
  int64_t run;
  // From one band's first run to the next's.
  int64_t band_step;
  // The run of a weight's row lies further along in the copy for each group of this many rows.
  int64_t rows_in_group;

  int64_t band_floats() const { return RoundUp(count * band_length, kAlignment / 4); }
  int64_t InWhole(int64_t band, int64_t row) const { return band * band_step + row * whole_length; }
  int64_t InBand(int64_t row) const { return row * band_length + row / rows_in_group * run; }
};

Rows OperandRows(const Geometry& whole, ConvOperand operand) {
  const Geometry band = BandOf(whole);
  const auto image = [&](Extent extent, int64_t channels, int64_t width) {
    const int64_t pixels = whole.samples * extent.area();
    return Rows{pixels, channels, width, width, width, pixels};
  };
  if (operand == ConvOperand::kInput)
    return image(whole.input, whole.input_channels, band.input_channels);
  if (operand == ConvOperand::kOutput)
    return image(whole.output, whole.output_channels, band.output_channels);
  const int64_t taps = whole.window.kernel.area();
  const int64_t depth = whole.input_channels / whole.groups;
  const int64_t count = band.output_channels * taps;
  return {count, depth,         band.input_channels,
          depth, count * depth, whole.output_channels / whole.groups * taps};
}

void CopyIn(const Rows& rows, int64_t band, const float* whole, float* copy, const Tiles& tiles) {
  tiles.ForEachPiece(rows.count, CeilDiv(kStreamingTile, rows.band_length), [&](Range piece) {
    if (rows.run < rows.band_length) {
      std::fill_n(copy + piece.begin * rows.band_length, piece.size() * rows.band_length, 0);
    }
    for (int64_t row = piece.begin; row < piece.end; ++row) {
      std::copy_n(whole + rows.InWhole(band, row), rows.run, copy + rows.InBand(row));
    }
  });
}

void CopyOut(const Rows& rows, int64_t band, const float* copy, float* whole, const Tiles& tiles) {
  tiles.ForEachPiece(rows.count, CeilDiv(kStreamingTile, rows.band_length), [&](Range piece) {
    for (int64_t row = piece.begin; row < piece.end; ++row) {
      std::copy_n(copy + rows.InBand(row), rows.run, whole + rows.InWhole(band, row));
    }
  });
}

}  // namespace

Geometry BandOf(const Geometry& whole) {
  int64_t bands = 1;
  for (int64_t divisor = 1; divisor * divisor <= whole.groups; ++divisor) {
    if (whole.groups % divisor != 0) continue;
    for (const int64_t count : {divisor, whole.groups / divisor}) {
      if (whole.input_channels / count >= 16) bands = std::max(bands, count);
    }
  }
  Geometry band = whole;
  band.input_channels /= bands;
  band.output_channels /= bands;
  band.groups = 1;
  return band;
}

Built InGroups(const Geometry& whole, std::array<ConvOperand, 3> operands, Built band) {
  if (whole.groups == 1 || !band.ok()) return band;
  const std::array rows = {OperandRows(whole, operands[0]), OperandRows(whole, operands[1]),
                           OperandRows(whole, operands[2])};
  const int64_t bands = whole.input_channels / BandOf(whole).input_channels;
  TiledKernel kernel = *band;
  for (const Rows& operand : rows) kernel.workspace_floats += operand.band_floats();
  kernel.run = [rows, bands, run = std::move(band->run)](const Operands& at, const Tiles& tiles) {
    // Kept, so that a step allocates nothing.
    thread_local Operands copies;
    copies = at;
    copies.inputs[0] = at.workspace;
    copies.inputs[1] = copies.inputs[0] + 4 * rows[0].band_floats();
    copies.outputs[0] = copies.inputs[1] + 4 * rows[1].band_floats();
    copies.workspace = copies.outputs[0] + 4 * rows[2].band_floats();
    for (int64_t index = 0; index < bands; ++index) {
      for (const int i : {0, 1})
        CopyIn(rows[i], index, at.input(i), copies.inputs[i].As<float>(), tiles);
      if (at.input(2) != nullptr) copies.inputs[2] = at.inputs[2] + 4 * index * rows[2].run;
      run(copies, tiles);
      CopyOut(rows[2], index, copies.output(0), at.output(0), tiles);
    }
  };
  return kernel;
}

}  // namespace lockstep::ops::cpu
