#include <algorithm>

#include "ops/cpu/gemm.h"
#include "ops/cpu/kernel.h"
#include "ops/cpu/softmax.h"

namespace lockstep::ops::cpu {
namespace {

// The scores of this many queries stay in cache from one product to the next.
constexpr int64_t kQueries = 96;

// A tile is one head of one sample.
struct Heads {
  Heads(const Signature& types, size_t qkv, float scale)
      : tokens(types.inputs[qkv][1]),
        heads(types.inputs[qkv][3]),
        width(types.inputs[qkv][4]),
        tiles(types.inputs[qkv][0] * heads),
        period(types.inputs.back()[0] * heads),
        features(heads * width),
        stride(WholeLines(tokens)),
        scale(scale) {}

  int64_t InputOf(int64_t tile) const {
    return tile / heads * tokens * 3 * features + tile % heads * width;
  }
  int64_t OutputOf(int64_t tile) const {
    return tile / heads * tokens * features + tile % heads * width;
  }

  // `q` is the tile's first query. The keys and values lie `features` and twice that further on.
  void Weigh(Matrix q, const float* bias, int64_t tile, Range queries, float* weights,
             float* scratch) const {
    Gemm({queries.size(), tokens, width}, q.From(queries.begin, 0),
         q.From(0, features).Transposed(), {weights, stride}, scratch);
    for (int64_t i = 0; i < queries.size(); ++i) {
      const int64_t row = tile % period * tokens + queries.begin + i;
      SoftmaxRow(weights + i * stride, scale, bias ? bias + row * tokens : nullptr,
                 weights + i * stride, tokens);
    }
  }

  int64_t tokens;
  int64_t heads;
  int64_t width;
  int64_t tiles;
  int64_t period;
  int64_t features;
  int64_t stride;
  float scale;
};

}  // namespace

Built Build(const MatMul& op, const Signature& types) {
  const GemmSizes n = {types.outputs[0][1], types.outputs[0][2], op.DepthOf(types.inputs[0])};
  constexpr int64_t kRows = 384;
  const int64_t blocks = CeilDiv(n.rows, kRows);
  const auto run = [=, batch = types.outputs[0][0]](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(batch * blocks, [&](int64_t tile, float* scratch) {
      const int64_t index = tile / blocks;
      const Range rows = Piece(n.rows, kRows, tile % blocks);
      const float* left = at.input(0) + index * n.rows * n.depth;
      const float* right = at.input(1) + index * n.depth * n.columns;
      Gemm({rows.size(), n.columns, n.depth},
           (op.left_transposed ? Matrix{left, 1, n.rows} : Matrix{left, n.depth})
               .From(rows.begin, 0),
           op.right_transposed ? Matrix{right, 1, n.depth} : Matrix{right, n.columns},
           {at.output(0) + (index * n.rows + rows.begin) * n.columns, n.columns}, scratch);
    });
  };
  return TiledKernel{.scratch_floats = GemmScratchFloats(), .run = run};
}

Built Build(const Attention& op, const Signature& types) {
  const Heads n(types, 0, op.scale);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(n.tiles, [&](int64_t tile, float* weights) {
      float* scratch = weights + kQueries * n.stride;
      const Matrix q = {at.input(0) + n.InputOf(tile), 3 * n.features};
      for (int64_t block = 0; block * kQueries < n.tokens; ++block) {
        const Range queries = Piece(n.tokens, kQueries, block);
        n.Weigh(q, at.input(1), tile, queries, weights, scratch);
        Gemm({queries.size(), n.width, n.tokens}, {weights, n.stride}, q.From(0, 2 * n.features),
             {at.output(0) + n.OutputOf(tile) + queries.begin * n.features, n.features}, scratch);
      }
    });
  };
  return TiledKernel{.scratch_floats = kQueries * n.stride + GemmScratchFloats(), .run = run};
}

Built Build(const AttentionGrad& op, const Signature& types) {
  const Heads n(types, 1, op.scale);
  const auto run = [=](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(n.tiles, [&](int64_t tile, float* weights) {
      float* dscores = weights + kQueries * n.stride;
      float* scratch = dscores + kQueries * n.stride;
      const Matrix q = {at.input(1) + n.InputOf(tile), 3 * n.features};
      float* dq = at.output(0) + n.InputOf(tile);
      for (int64_t block = 0; block * kQueries < n.tokens; ++block) {
        const Range queries = Piece(n.tokens, kQueries, block);
        const int64_t count = queries.size();
        const Matrix dy = Matrix{at.input(0) + n.OutputOf(tile), n.features}.From(queries.begin, 0);
        n.Weigh(q, at.input(2), tile, queries, weights, scratch);
        Gemm({count, n.tokens, n.width}, dy, q.From(0, 2 * n.features).Transposed(),
             {dscores, n.stride}, scratch);
        for (int64_t i = 0; i < count; ++i) {
          float* row = dscores + i * n.stride;
          SoftmaxGradRow(row, weights + i * n.stride, row, n.tokens);
          if (float* dbias = at.output(1)) {
            std::copy_n(row, n.tokens, dbias + (tile * n.tokens + queries.begin + i) * n.tokens);
          }
          for (float& value : std::span(row, n.tokens)) value *= op.scale;
        }
        Gemm({count, n.width, n.tokens}, {dscores, n.stride}, q.From(0, n.features),
             {dq + queries.begin * q.row_step, q.row_step}, scratch);
        Gemm({n.tokens, n.width, count}, {dscores, 1, n.stride}, q.From(queries.begin, 0),
             {dq + n.features, q.row_step, nullptr, block > 0}, scratch);
        Gemm({n.tokens, n.width, count}, {weights, 1, n.stride}, dy,
             {dq + 2 * n.features, q.row_step, nullptr, block > 0}, scratch);
      }
    });
  };
  return TiledKernel{.scratch_floats = 2 * kQueries * n.stride + GemmScratchFloats(), .run = run};
}

}  // namespace lockstep::ops::cpu
