#include "ops/cpu/conv/dense.h"

#include <algorithm>

#include "ops/cpu/conv/padded_image.h"
#include "ops/cpu/conv/sample_pair.h"
#include "ops/cpu/gemm/multiply.h"

namespace lockstep::ops::cpu {

TiledKernel DenseForward(const Geometry& g, bool relu, DType storage) {
  const PaddedImage image(g);
  const SamplePair pair(g, storage);
  const int64_t patch = g.patch_size();
  const int64_t width = PanelWidth(g.output_channels);

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* panels = at.workspace.As<float>();
    tiles.ForEachPiece(g.output_channels, width, [&](Range channels) {
      PackPanelsTransposed({at.input(1) + channels.begin * patch, patch, channels.size(), patch},
                           width, panels + channels.begin * patch);
    });
    pair.Forward(at, tiles, [&](const float* x, float* y, float* scratch) {
      Multiply({.a = image.Pad(x, scratch),
                .row_starts = image.windows(),
                .walk = {image.run_length(), 1, g.window.kernel.height, image.row_stride()},
                .panels = panels,
                .panel_width = width,
                .columns = g.output_channels,
                .c = y,
                .c_stride = g.output_channels,
                .column_bias = at.input(2),
                .relu = relu});
    });
  };
  return {RoundUp(g.output_channels, width) * patch, pair.scratch_floats() + image.scratch_floats(),
          run};
}

// Computes the gradient of a few pixels' whole windows, and adds those into the image.
TiledKernel DenseInputGrad(const Geometry& g, DType storage) {
  constexpr int64_t kPixels = 12;
  const PaddedImage image(g);
  const SamplePair pair(g, storage);
  const int64_t patch = g.patch_size();
  const int64_t width = PanelWidth(patch);
  const int64_t padded_patch = RoundUp(patch, width);

  const auto run = [=, starts = EvenRowStarts(kPixels, g.output_channels)](const Operands& at,
                                                                           const Tiles& tiles) {
    auto* panels = at.workspace.As<float>();
    tiles.ForEachPiece(patch, 16 * width, [&](Range columns) {
      PackPanels({at.input(1) + columns.begin, patch, g.output_channels, columns.size()}, width,
                 panels + columns.begin * g.output_channels);
    });
    pair.Backward(at, tiles, [&](const float* dy, float* dx, float* scratch) {
      float* padded = image.Clear(dx, scratch);
      float* windows = scratch + image.scratch_floats();
      for (int64_t first = 0; first < g.output.area(); first += kPixels) {
        const int64_t pixels = std::min(kPixels, g.output.area() - first);
        Multiply({.a = dy + first * g.output_channels,
                  .row_starts = std::span(starts).first(pixels),
                  .walk = {g.output_channels},
                  .panels = panels,
                  .panel_width = width,
                  .columns = padded_patch,
                  .c = windows,
                  .c_stride = padded_patch});
        for (int64_t i = 0; i < pixels; ++i) {
          const int64_t length = image.run_length();
          AddRows({windows + i * padded_patch, length, g.window.kernel.height, length},
                  padded + image.windows()[first + i], image.row_stride());
        }
      }
      image.Unpad(padded, dx);
    });
  };
  return {g.output_channels * padded_patch,
          pair.scratch_floats() + image.scratch_floats() + kPixels * padded_patch, run};
}

// Computes the transpose of dweight. A tile takes a group of samples, one panel of output channels
// and a block of the patch; the groups are then added in order. The bias is one more row.
TiledKernel DenseWeightGrad(const Geometry& g, DType storage) {
  constexpr int64_t kPatchRows = 576;
  const PaddedImage image(g);
  const SamplePair pair(g, storage);
  const int64_t patch = g.patch_size();
  const int64_t channels = g.output_channels;
  const int64_t width = PanelWidth(channels);
  const int64_t panels = CeilDiv(channels, width);
  const int64_t blocks = CeilDiv(patch, kPatchRows);
  // Groups and bands order the sum, so they must not follow the panel's width.
  const int64_t groups =
      std::min(g.samples, CeilDiv(kEnoughTiles / 2, CeilDiv(channels, 24) * blocks));
  const int64_t partial_size = (patch + 1) * width;
  // A band's packed dy stays in the first-level cache.
  const int64_t band_rows = std::max<int64_t>(1, 192 / g.output.width);

  std::vector<int32_t> taps(patch);
  for (int64_t i = 0; i < patch; ++i) {
    const int64_t tap = i / g.input_channels;
    const int64_t down = tap / g.window.kernel.width * g.window.dilation.height;
    const int64_t across = tap % g.window.kernel.width * g.window.dilation.width;
    taps[i] = static_cast<int32_t>(down * image.row_stride() + across * g.input_channels +
                                   i % g.input_channels);
  }

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    auto* partials = at.workspace.As<float>();
    tiles.ForEach(groups * panels * blocks, [&](int64_t tile, float* scratch) {
      const Range rows = Piece(patch, kPatchRows, tile % blocks);
      const Range columns = Piece(channels, width, tile / blocks % panels);
      const Range samples = EvenPart(g.samples, groups, tile / blocks / panels);
      float* partial = partials + tile / blocks * partial_size;
      float* bias = rows.begin == 0 ? partial + patch * width : nullptr;
      if (bias != nullptr) std::fill_n(bias, width, 0);
      float* padded = scratch + pair.scratch_floats();
      float* panel = padded + image.scratch_floats();
      for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
        const float* x = image.Pad(pair.ReadInput(at.inputs[1], sample, scratch), padded);
        const float* sample_dy = pair.ReadOutput(at.inputs[0], sample, scratch);
        for (int64_t row = 0; row < g.output.height; row += band_rows) {
          const Extent band = {std::min(band_rows, g.output.height - row), g.output.width};
          const int64_t pixel = row * band.width;
          const float* dy = sample_dy + pixel * channels;
          PackPanels({dy + columns.begin, channels, band.area(), columns.size()}, width, panel);
          Multiply({.a = x + image.windows()[pixel],
                    .row_starts = std::span(taps).subspan(rows.begin, rows.size()),
                    .walk = {band.width, g.window.stride.width * g.input_channels, band.height,
                             g.window.stride.height * image.row_stride()},
                    .panels = panel,
                    .panel_width = width,
                    .columns = RoundUp(columns.size(), 4),
                    .c = partial + rows.begin * width,
                    .c_stride = width,
                    .add_to_c = sample > samples.begin || row > 0});
          if (bias != nullptr && at.output(1) != nullptr) {
            AddRows({panel, width, band.area(), width}, bias, 0);
          }
        }
      }
    });
    tiles.ForEachPiece(channels, width, [&](Range columns) {
      float* sum = partials + columns.begin / width * partial_size;
      const int64_t stride = panels * partial_size;
      if (groups > 1) AddRows({sum + stride, stride, groups - 1, partial_size}, sum, 0);
      Transpose({sum, width, patch, columns.size()}, at.output(0) + columns.begin * patch, patch);
      if (float* dbias = at.output(1)) {
        std::copy_n(sum + patch * width, columns.size(), dbias + columns.begin);
      }
    });
  };
  return {groups * panels * partial_size,
          pair.scratch_floats() + image.scratch_floats() + band_rows * g.output.width * width, run};
}

}  // namespace lockstep::ops::cpu
