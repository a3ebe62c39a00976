#include "ops/cpu/nn/attention.h"

#include <algorithm>
#include <optional>

#include "ops/cpu/gemm/pair_gemm.h"
#include "ops/cpu/nn/elementwise.h"
#include "ops/cpu/nn/softmax.h"
#include "ops/cpu/runtime/kernel.h"
#include "ops/defs/attention.h"

namespace lockstep::ops::cpu {
namespace {

// The scores of this many queries stay in cache from one product to the next.
constexpr int64_t kQueries = 96;

// Gemm, or GemmInPairs.
struct Multiplier {
  void operator()(const GemmSizes& n, Matrix a, Matrix b, GemmResult c, float* scratch) const {
    pairs ? GemmInPairs(*pairs, n, a, b, c, scratch) : Gemm(n, a, b, c, scratch);
  }
  int64_t scratch_floats() const {
    return pairs ? GemmInPairsScratchFloats(*pairs) : GemmScratchFloats();
  }

  std::optional<PairEngine> pairs;
};

// A tile: one head of one sample.
class Head {
 public:
  Head(const AttentionLayout& n, const Operands& at, int64_t tile)
      : n_(n), at_(at), sample_(tile / n.heads), head_(tile % n.heads) {}

  Matrix In(const AttentionLayout::Part& part) const {
    return {at_.input(part.operand) + part.Start(sample_, head_), part.token_step};
  }
  GemmResult Out(const AttentionLayout::Part& part, int64_t token, bool add = false) const {
    return {at_.output(part.operand) + part.Start(sample_, head_) + token * part.token_step,
            part.token_step, nullptr, add};
  }

  // Rows are WholeLines of the keys apart.
  void Weigh(const Multiplier& multiply, Range queries, float* weights, float* scratch) const {
    const int64_t stride = WholeLines(n_.keys);
    multiply({queries.size(), n_.keys, n_.q.width}, In(n_.q).From(queries.begin, 0),
             In(n_.k).Transposed(), {weights, stride}, scratch);
    for (int64_t query = queries.begin; query < queries.end; ++query, weights += stride) {
      const float* bias =
          n_.bias < 0 ? nullptr : at_.input(n_.bias) + n_.BiasStart(sample_, head_, query);
      SoftmaxRow(weights, n_.scale, bias, weights, n_.keys);
    }
  }

  bool drops() const { return n_.shard_info >= 0; }
  const uint32_t* Draw(int64_t query, float* scratch) const {
    auto* bits = reinterpret_cast<uint32_t*>(scratch);
    const int64_t start = n_.RandomStart(head_, query);
    DrawBits(*at_.input<ShardInfo>(n_.shard_info), n_.stream, sample_, {start, start + n_.keys},
             bits);
    return bits;
  }
  void Drop(const uint32_t* bits, float* row) const {
    const uint32_t threshold = n_.threshold;
    const float scale = n_.kept_scale;
    for (int64_t key = 0, keys = n_.keys; key < keys; ++key)
      row[key] *= static_cast<float>(bits[key] >= threshold) * scale;
  }

 private:
  const AttentionLayout& n_;
  const Operands& at_;
  int64_t sample_;
  int64_t head_;
};

int64_t AttentionScratch(const AttentionLayout& n, const Multiplier& multiply, int lots) {
  return lots * kQueries * WholeLines(n.keys) +
         std::max(multiply.scratch_floats(), n.keys + kSpareBits);
}

TiledKernel AttentionForward(const AttentionLayout& n, const Multiplier& multiply) {
  const auto run = [n, multiply, stride = WholeLines(n.keys)](const Operands& at,
                                                              const Tiles& tiles) {
    tiles.ForEach(n.batch * n.heads, [&](int64_t tile, float* weights) {
      float* scratch = weights + kQueries * stride;
      const Head head(n, at, tile);
      for (int64_t block = 0; block * kQueries < n.queries; ++block) {
        const Range queries = Piece(n.queries, kQueries, block);
        head.Weigh(multiply, queries, weights, scratch);
        for (int64_t i = 0; head.drops() && i < queries.size(); ++i)
          head.Drop(head.Draw(queries.begin + i, scratch), weights + i * stride);
        multiply({queries.size(), n.v.width, n.keys}, {weights, stride}, head.In(n.v),
                 head.Out(n.y, queries.begin), scratch);
      }
    });
  };
  return TiledKernel{.scratch_floats = AttentionScratch(n, multiply, 1), .run = run};
}

TiledKernel AttentionBackward(const AttentionLayout& n, const Multiplier& multiply) {
  const auto run = [n, multiply, stride = WholeLines(n.keys)](const Operands& at,
                                                              const Tiles& tiles) {
    tiles.ForEach(n.batch * n.heads, [&](int64_t tile, float* weights) {
      float* dscores = weights + kQueries * stride;
      float* scratch = dscores + kQueries * stride;
      const Head head(n, at, tile);
      for (int64_t block = 0; block * kQueries < n.queries; ++block) {
        const Range queries = Piece(n.queries, kQueries, block);
        const int64_t count = queries.size();
        const Matrix dy = head.In(n.y).From(queries.begin, 0);
        head.Weigh(multiply, queries, weights, scratch);
        multiply({count, n.keys, n.v.width}, dy, head.In(n.v).Transposed(), {dscores, stride},
                 scratch);
        for (int64_t i = 0; i < count; ++i) {
          float* row = dscores + i * stride;
          const uint32_t* bits = head.drops() ? head.Draw(queries.begin + i, scratch) : nullptr;
          if (bits != nullptr) head.Drop(bits, row);
          SoftmaxGradRow(row, weights + i * stride, row, n.keys);
          if (bits != nullptr) head.Drop(bits, weights + i * stride);
          if (n.dbias >= 0) {
            std::copy_n(row, n.keys,
                        at.output(n.dbias) + (tile * n.queries + queries.begin + i) * n.keys);
          }
          const float scale = n.scale;
          for (float& value : std::span(row, n.keys)) value *= scale;
        }
        multiply({count, n.q.width, n.keys}, {dscores, stride}, head.In(n.k),
                 head.Out(n.dq, queries.begin), scratch);
        multiply({n.keys, n.q.width, count}, {dscores, 1, stride},
                 head.In(n.q).From(queries.begin, 0), head.Out(n.dk, 0, block > 0), scratch);
        multiply({n.keys, n.v.width, count}, {weights, 1, stride}, dy, head.Out(n.dv, 0, block > 0),
                 scratch);
      }
    });
  };
  return TiledKernel{.scratch_floats = AttentionScratch(n, multiply, 2), .run = run};
}

}  // namespace

template <>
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

template <>
Built Build(const Attention& op, const Signature& types) {
  return AttentionForward(op.LayoutFor(types.inputs), {});
}

template <>
Built Build(const AttentionGrad& op, const Signature& types) {
  return AttentionBackward(op.LayoutFor(types.inputs), {});
}

TiledKernel AttentionInPairs(const Op& op, const Signature& types, const PairEngine& engine) {
  const auto* forward = op.As<Attention>();
  const AttentionLayout n = forward != nullptr ? forward->LayoutFor(types.inputs)
                                               : op.As<AttentionGrad>()->LayoutFor(types.inputs);
  const Multiplier multiply = {engine.amx || n.keys >= 128 ? std::optional(engine) : std::nullopt};
  return forward != nullptr ? AttentionForward(n, multiply) : AttentionBackward(n, multiply);
}

}  // namespace lockstep::ops::cpu
