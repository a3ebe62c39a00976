#include "ops/cpu/nn/attention.h"

#include <algorithm>
#include <cmath>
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

// Some queries, and the keys that any of them attends to. No other score is computed.
struct Band {
  int64_t stride() const { return RoundUpToCacheLine(keys.size()); }

  Range queries;
  Range keys;
};

// A tile: one head of one sample.
class Head {
 public:
  Head(const AttentionLayout& n, const Operands& at, int64_t tile)
      : n_(n),
        at_(at),
        spans_(n.spans < 0 ? nullptr : at.input<int32_t>(n.spans)),
        sample_(tile / n.heads),
        head_(tile % n.heads) {}

  Matrix In(const AttentionLayout::Part& part, Range tokens) const {
    return {at_.input(part.operand) + part.Start(sample_, head_) + tokens.begin * part.token_step,
            part.token_step};
  }
  GemmResult Out(const AttentionLayout::Part& part, Range tokens, bool add = false) const {
    return {at_.output(part.operand) + part.Start(sample_, head_) + tokens.begin * part.token_step,
            part.token_step, nullptr, add};
  }

  template <class Visit>
  void ForEachBand(const Visit& visit) const {
    for (int64_t query = 0; query < n_.queries;) {
      const Band band = BandFrom(query);
      visit(band);
      query = band.queries.end;
    }
  }

  void ComputeWeights(const Multiplier& multiply, const Band& band, float* weights,
                      float* scratch) const {
    const auto [queries, keys] = band;
    multiply({queries.size(), keys.size(), n_.q.width}, In(n_.q, queries),
             In(n_.k, keys).Transposed(), {weights, band.stride()}, scratch);
    for (int64_t query = queries.begin; query < queries.end; ++query, weights += band.stride()) {
      const Range own = Overlap(n_.KeysOf(spans_, query), keys);
      float* seen = std::fill_n(weights, own.begin - keys.begin, 0);
      SoftmaxRow(seen, n_.scale, BiasOf(query), seen, own.size());
      std::fill_n(seen + own.size(), keys.end - own.end, 0);
    }
  }

  bool drops() const { return n_.shard_info >= 0; }
  const uint32_t* DrawDropoutBits(int64_t query, Range keys, float* scratch) const {
    auto* bits = reinterpret_cast<uint32_t*>(scratch);
    const int64_t start = n_.RandomStart(sample_, head_, query);
    DrawBits(*at_.input<ShardInfo>(n_.shard_info), n_.stream, n_.RandomSample(sample_),
             {start + keys.begin / 4 * 4, start + keys.end}, bits);
    return bits + keys.begin % 4;
  }
  void Drop(const uint32_t* bits, float* row, int64_t count) const {
    MaskRow(bits, n_.threshold, n_.kept_scale, row, count);
  }

  // The first band writes the gradients of its own keys, and later ones add to any.
  void ZeroGradientsOutside(Range keys) const {
    for (const AttentionLayout::Part& part : {n_.dk, n_.dv}) {
      for (int64_t key = 0; key < n_.keys; ++key) {
        if (key < keys.begin || key >= keys.end)
          std::fill_n(Out(part, {key, key + 1}).data, part.width, 0);
      }
    }
  }

 private:
  const float* BiasOf(int64_t query) const {
    return n_.bias < 0 ? nullptr : at_.input(n_.bias) + n_.BiasStart(sample_, head_, query);
  }

  Band BandFrom(int64_t first) const {
    const int64_t last = std::min(first + kQueries, n_.queries);
    if (n_.bias >= 0) return {{first, last}, {0, UnmaskedKeys({first, last})}};
    Band band = {{first, first + 1}, n_.KeysOf(spans_, first)};
    for (; band.queries.end < last; ++band.queries.end) {
      const Range next = n_.KeysOf(spans_, band.queries.end);
      if (next.begin >= band.keys.end) break;
      band.keys = {std::min(band.keys.begin, next.begin), std::max(band.keys.end, next.end)};
    }
    return band;
  }

  // The bias hides all later keys from these queries.
  int64_t UnmaskedKeys(Range queries) const {
    int64_t end = 1;
    for (int64_t query = queries.end - 1; query >= queries.begin; --query) {
      int64_t key = n_.keys;
      for (const float* bias = BiasOf(query); key > end && bias[key - 1] == -INFINITY;) --key;
      end = key;
    }
    return std::min(RoundUpToCacheLine(end), n_.keys);
  }

  const AttentionLayout& n_;
  const Operands& at_;
  const int32_t* spans_;
  int64_t sample_;
  int64_t head_;
};

int64_t AttentionScratch(const AttentionLayout& n, const Multiplier& multiply, int matrices) {
  return matrices * kQueries * RoundUpToCacheLine(n.keys) +
         std::max(multiply.scratch_floats(), n.keys + kSpareBits);
}

TiledKernel AttentionForward(const AttentionLayout& n, const Multiplier& multiply) {
  const auto run = [n, multiply](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(n.batch * n.heads, [&](int64_t tile, float* weights) {
      const Head head(n, at, tile);
      head.ForEachBand([&](const Band& band) {
        const auto [queries, keys] = band;
        float* scratch = weights + queries.size() * band.stride();
        head.ComputeWeights(multiply, band, weights, scratch);
        for (int64_t i = 0; head.drops() && i < queries.size(); ++i) {
          head.Drop(head.DrawDropoutBits(queries.begin + i, keys, scratch),
                    weights + i * band.stride(), keys.size());
        }
        multiply({queries.size(), n.v.width, keys.size()}, Matrix{weights, band.stride()},
                 head.In(n.v, keys), head.Out(n.y, queries), scratch);
      });
    });
  };
  return TiledKernel{.scratch_floats = AttentionScratch(n, multiply, 1), .run = run};
}

TiledKernel AttentionBackward(const AttentionLayout& n, const Multiplier& multiply) {
  const auto run = [n, multiply](const Operands& at, const Tiles& tiles) {
    tiles.ForEach(n.batch * n.heads, [&](int64_t tile, float* weights) {
      const Head head(n, at, tile);
      head.ForEachBand([&](const Band& band) {
        const auto [queries, keys] = band;
        const int64_t count = queries.size();
        const int64_t stride = band.stride();
        float* dscores = weights + count * stride;
        float* scratch = dscores + count * stride;
        const Matrix dy = head.In(n.y, queries);
        head.ComputeWeights(multiply, band, weights, scratch);
        multiply({count, keys.size(), n.v.width}, dy, head.In(n.v, keys).Transposed(),
                 {dscores, stride}, scratch);
        for (int64_t i = 0; i < count; ++i) {
          float* row = dscores + i * stride;
          const uint32_t* bits =
              head.drops() ? head.DrawDropoutBits(queries.begin + i, keys, scratch) : nullptr;
          if (bits != nullptr) head.Drop(bits, row, keys.size());
          SoftmaxGradRow(row, weights + i * stride, row, keys.size());
          if (bits != nullptr) head.Drop(bits, weights + i * stride, keys.size());
          if (n.dbias >= 0) {
            float* dbias = at.output(n.dbias) + (tile * n.queries + queries.begin + i) * n.keys;
            std::fill(std::copy_n(row, keys.size(), dbias), dbias + n.keys, 0);
          }
          const float scale = n.scale;
          for (float& value : std::span(row, keys.size())) value *= scale;
        }
        const bool adds = queries.begin > 0;
        if (!adds) head.ZeroGradientsOutside(keys);
        multiply({count, n.q.width, keys.size()}, Matrix{dscores, stride}, head.In(n.k, keys),
                 head.Out(n.dq, queries), scratch);
        multiply({keys.size(), n.q.width, count}, Matrix{dscores, 1, stride}, head.In(n.q, queries),
                 head.Out(n.dk, keys, adds), scratch);
        multiply({keys.size(), n.v.width, count}, Matrix{weights, 1, stride}, dy,
                 head.Out(n.dv, keys, adds), scratch);
      });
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
  // Packing pairs does not pay for few keys.
  const Multiplier multiply = {engine.amx || n.keys >= 128 ? std::optional(engine) : std::nullopt};
  return forward != nullptr ? AttentionForward(n, multiply) : AttentionBackward(n, multiply);
}

}  // namespace lockstep::ops::cpu
