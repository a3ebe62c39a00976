#include "ops/cuda/tiling.h"

#include <algorithm>
#include <iterator>
#include <limits>

namespace lockstep::ops::cuda {
namespace {

// A rough model of a product's time, in cycles. It does not ask the device, or how many branches
// there are: it assumes that a shard has this many multiprocessors to itself.
constexpr int64_t kMultiprocessors = 66;
constexpr double kMultiplyAdd = 1.0 / 128;
// For each float that a thread reads from shared memory.
constexpr double kRead = 0.012;
// For each float that a block fetches, in fours or alone.
constexpr double kPackedFetch = 0.05;
constexpr double kLoneFetch = 0.25;
// For each of a block's sums, in each slice.
constexpr double kFinish = 0.06;
// The wait between one k-tile and the next.
constexpr double kTurn = 200;
// The kernel that adds splits, and each float that it reads.
constexpr double kSecondKernel = 3000;
constexpr double kSplitSum = 0.003;

constexpr int64_t kMaxSplits = 256;

double Cycles(const GemmProblem& product, const Tile& tile, int64_t splits) {
  const Geometry& g = product.geometry;
  const int64_t channels = product.pass == Pass::kInputGrad ? g.output_channels : g.input_channels;
  const double area = tile.rows * tile.columns;
  const double reads = 1.0 / tile.thread_rows + 1.0 / tile.thread_columns;
  const double fetch = channels % 4 == 0 ? kPackedFetch : kLoneFetch;
  const double k_tile =
      tile.depth * (area * (kMultiplyAdd + reads * kRead) + (tile.rows + tile.columns) * fetch);

  const int64_t tiles =
      CeilDiv(product.rows(), tile.rows) * CeilDiv(product.padded_columns(), tile.columns);
  const auto waves = static_cast<double>(CeilDiv(tiles * splits, kMultiprocessors));
  const auto k_tiles = static_cast<double>(CeilDiv(CeilDiv(product.depth(), tile.depth), splits));
  const double multiplying =
      waves * (k_tiles * k_tile + area * tile.slices * kFinish) + k_tiles * kTurn;
  if (splits == 1) return multiplying;
  const auto partial_sums = static_cast<double>(splits * product.rows() * product.padded_columns());
  return multiplying + kSecondKernel + partial_sums * kSplitSum;
}

}  // namespace

bool LibraryIsFaster(const GemmProblem& product) {
  // Only the libraries use tensor cores.
  const int64_t least = int64_t{1} << (product.dtype == DType::kTf32 ? 27 : 30);
  return product.rows() * product.columns() * product.depth() >= least;
}

Tiling ChooseTiling(const GemmProblem& product) {
  Tiling best = {};
  double least = std::numeric_limits<double>::infinity();
  for (int tile = 0; tile < std::ssize(kTiles); ++tile) {
    const int64_t k_tiles = CeilDiv(product.depth(), kTiles[tile].depth);
    for (int splits = 1; splits <= std::min(k_tiles, kMaxSplits); ++splits) {
      const double cycles = Cycles(product, kTiles[tile], splits);
      if (cycles >= least) continue;
      least = cycles;
      best = {tile, splits};
    }
  }
  return best;
}

}  // namespace lockstep::ops::cuda
