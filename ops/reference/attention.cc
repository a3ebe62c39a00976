#include "ops/defs/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/random.h"
#include "ops/core/shard_info.h"
#include "ops/defs/softmax.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

using Doubles = std::vector<double>;

Doubles SoftmaxOf(Doubles x) {
  const double largest = std::ranges::max(x);
  double sum = 0;
  for (double& value : x) sum += value = std::exp(value - largest);
  for (double& value : x) value /= sum;
  return x;
}

Doubles SoftmaxGradientOf(Doubles dy, const Doubles& y) {
  const double mean = std::inner_product(dy.begin(), dy.end(), y.begin(), 0.0);
  for (size_t i = 0; i < y.size(); ++i) dy[i] = y[i] * (dy[i] - mean);
  return dy;
}

// One query of one head, as it attends to all the keys.
struct Query {
  using Part = AttentionLayout::Part;

  Query(const AttentionLayout& n, const Operands& at, int64_t index)
      : n(n),
        at(at),
        token(index % n.queries),
        head(index / n.queries % n.heads),
        sample(index / n.queries / n.heads) {}

  int64_t Place(const Part& part, int64_t of) const {
    return part.Start(sample, head) + of * part.token_step;
  }
  const float* Own(const Part& part) const { return at.input(part.operand) + Place(part, token); }

  // With each key, or each value.
  Doubles Products(const float* vector, const Part& part) const {
    Doubles sums(n.keys);
    for (int64_t key = 0; key < n.keys; ++key) {
      for (int64_t i = 0; i < part.width; ++i)
        sums[key] += double{vector[i]} * at.input(part.operand)[Place(part, key) + i];
    }
    return sums;
  }

  Doubles WeightedSum(const Doubles& weights, const Part& part) const {
    Doubles sums(part.width);
    for (int64_t key = 0; key < n.keys; ++key) {
      for (int64_t i = 0; i < part.width; ++i)
        sums[i] += weights[key] * at.input(part.operand)[Place(part, key) + i];
    }
    return sums;
  }

  Doubles Weights() const {
    Doubles scores = Products(Own(n.q), n.k);
    const Range seen = n.KeysOf(n.spans < 0 ? nullptr : at.input<int32_t>(n.spans), token);
    for (int64_t key = 0; key < n.keys; ++key) {
      scores[key] *= n.scale;
      if (n.bias >= 0) scores[key] += at.input(n.bias)[n.BiasStart(sample, head, token) + key];
      if (key < seen.begin || key >= seen.end) scores[key] = -INFINITY;
    }
    return std::ranges::count(scores, -INFINITY) == n.keys ? Doubles(n.keys) : SoftmaxOf(scores);
  }

  Doubles Dropped(Doubles row) const {
    if (n.shard_info < 0) return row;
    const ShardInfo& shard = *at.input<ShardInfo>(n.shard_info);
    for (int64_t key = 0; key < n.keys; ++key) {
      const auto number = static_cast<uint32_t>(n.RandomStart(sample, head, token) + key);
      const Quad bits =
          Philox({{number / 4, shard.position + n.RandomSample(sample), shard.step, n.stream}},
                 shard.seed);
      row[key] *= bits.word[number % 4] >= n.threshold ? n.kept_scale : 0;
    }
    return row;
  }

  const AttentionLayout& n;
  const Operands& at;
  int64_t token;
  int64_t head;
  int64_t sample;
};

}  // namespace

template <>
void Run(const Softmax& /*op*/, const Signature& types, const Operands& at) {
  const int64_t width = types.inputs[0].shape.back();
  for (int64_t i = 0; i < types.inputs[0].elements(); i += width) {
    Store(SoftmaxOf({at.input(0) + i, at.input(0) + i + width}), at.output(0) + i);
  }
}

template <>
void Run(const SoftmaxGrad& /*op*/, const Signature& types, const Operands& at) {
  const int64_t width = types.inputs[0].shape.back();
  for (int64_t i = 0; i < types.inputs[0].elements(); i += width) {
    const auto row = [&](size_t input) {
      return Doubles(at.input(input) + i, at.input(input) + i + width);
    };
    Store(SoftmaxGradientOf(row(0), row(1)), at.output(0) + i);
  }
}

template <>
void Run(const MatMul& op, const Signature& types, const Operands& at) {
  const int64_t rows = types.outputs[0][1];
  const int64_t columns = types.outputs[0][2];
  const int64_t depth = op.DepthOf(types.inputs[0]);
  for (int64_t i = 0, count = types.outputs[0].elements(); i < count; ++i) {
    const int64_t row = i / columns % rows;
    const int64_t column = i % columns;
    const float* left = at.input(0) + i / columns / rows * rows * depth;
    const float* right = at.input(1) + i / columns / rows * columns * depth;
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum += double{left[op.left_transposed ? k * rows + row : row * depth + k]} *
             right[op.right_transposed ? column * depth + k : k * columns + column];
    }
    at.output(0)[i] = Finish(sum);
  }
}

template <>
void Run(const Attention& op, const Signature& types, const Operands& at) {
  const AttentionLayout n = op.LayoutFor(types.inputs);
  for (int64_t index = 0; index < n.batch * n.heads * n.queries; ++index) {
    const Query query(n, at, index);
    Store(query.WeightedSum(query.Dropped(query.Weights()), n.v),
          at.output(0) + query.Place(n.y, query.token));
  }
}

template <>
void Run(const AttentionGrad& op, const Signature& types, const Operands& at) {
  const AttentionLayout n = op.LayoutFor(types.inputs);
  std::vector<Doubles> sums;
  sums.reserve(types.outputs.size());
  for (const TensorType& type : types.outputs) sums.emplace_back(type.elements());
  for (int64_t index = 0; index < n.batch * n.heads * n.queries; ++index) {
    const Query query(n, at, index);
    const Doubles weights = query.Weights();
    const Doubles kept = query.Dropped(weights);
    const Doubles dscores =
        SoftmaxGradientOf(query.Dropped(query.Products(query.Own(n.y), n.v)), weights);
    if (n.dbias >= 0) std::ranges::copy(dscores, &sums[n.dbias][index * n.keys]);
    const auto add = [&](const Query::Part& to, int64_t token, const auto* row, double factor) {
      for (int64_t i = 0; i < to.width; ++i)
        sums[to.operand][query.Place(to, token) + i] += factor * row[i];
    };
    add(n.dq, query.token, query.WeightedSum(dscores, n.k).data(), n.scale);
    for (int64_t key = 0; key < n.keys; ++key) {
      add(n.dk, key, query.Own(n.q), n.scale * dscores[key]);
      add(n.dv, key, query.Own(n.y), kept[key]);
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) Store(sums[i], at.output(i));
}

}  // namespace lockstep::ops::reference
