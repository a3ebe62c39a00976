#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

using Row = std::vector<double>;

Row SoftmaxOf(Row x) {
  const double largest = std::ranges::max(x);
  double sum = 0;
  for (double& value : x) sum += value = std::exp(value - largest);
  for (double& value : x) value /= sum;
  return x;
}

Row SoftmaxGradientOf(Row dy, const Row& y) {
  const double mean = std::inner_product(dy.begin(), dy.end(), y.begin(), 0.0);
  for (size_t i = 0; i < y.size(); ++i) dy[i] = y[i] * (dy[i] - mean);
  return dy;
}

// One token of one head, as it attends to all the tokens.
struct Query {
  Query(const TensorType& qkv, int64_t index)
      : tokens(qkv[1]),
        heads(qkv[3]),
        width(qkv[4]),
        index(index),
        token(index % tokens),
        head(index / tokens % heads),
        sample(index / tokens / heads) {}

  // Where a token's query (0), key (1) or value (2) starts.
  int64_t In(int64_t part, int64_t of) const {
    return (((sample * tokens + of) * 3 + part) * heads + head) * width;
  }
  int64_t Out() const { return ((sample * tokens + token) * heads + head) * width; }

  // With each token's key or value.
  Row Products(const float* vector, const float* qkv, int64_t part) const {
    Row sums(tokens);
    for (int64_t other = 0; other < tokens; ++other) {
      for (int64_t i = 0; i < width; ++i)
        sums[other] += double{vector[i]} * qkv[In(part, other) + i];
    }
    return sums;
  }

  // qkv is input `first`, and any bias follows it.
  Row Weights(float scale, const Signature& types, const Operands& at, size_t first) const {
    Row scores = Products(at.input(first) + In(0, token), at.input(first), 1);
    for (int64_t other = 0; other < tokens; ++other) {
      scores[other] *= scale;
      if (const float* bias = at.input(first + 1)) {
        scores[other] += bias[(index * tokens + other) % types.inputs.back().elements()];
      }
    }
    return SoftmaxOf(scores);
  }

  int64_t tokens;
  int64_t heads;
  int64_t width;
  int64_t index;
  int64_t token;
  int64_t head;
  int64_t sample;
};

int64_t Queries(const TensorType& qkv) { return qkv[0] * qkv[1] * qkv[3]; }

}  // namespace

void Run(const Softmax& /*op*/, const Signature& types, const Operands& at) {
  const int64_t width = types.inputs[0].shape.back();
  for (int64_t i = 0; i < types.inputs[0].elements(); i += width) {
    Store(SoftmaxOf({at.input(0) + i, at.input(0) + i + width}), at.output(0) + i);
  }
}

void Run(const SoftmaxGrad& /*op*/, const Signature& types, const Operands& at) {
  const int64_t width = types.inputs[0].shape.back();
  for (int64_t i = 0; i < types.inputs[0].elements(); i += width) {
    const auto row = [&](size_t input) {
      return Row(at.input(input) + i, at.input(input) + i + width);
    };
    Store(SoftmaxGradientOf(row(0), row(1)), at.output(0) + i);
  }
}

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

void Run(const Attention& op, const Signature& types, const Operands& at) {
  for (int64_t index = 0; index < Queries(types.inputs[0]); ++index) {
    const Query query(types.inputs[0], index);
    const Row weights = query.Weights(op.scale, types, at, 0);
    Row y(query.width);
    for (int64_t other = 0; other < query.tokens; ++other) {
      for (int64_t i = 0; i < query.width; ++i)
        y[i] += weights[other] * at.input(0)[query.In(2, other) + i];
    }
    Store(y, at.output(0) + query.Out());
  }
}

void Run(const AttentionGrad& op, const Signature& types, const Operands& at) {
  const float* qkv = at.input(1);
  Row sums(types.inputs[1].elements());
  for (int64_t index = 0; index < Queries(types.inputs[1]); ++index) {
    const Query query(types.inputs[1], index);
    const float* dy = at.input(0) + query.Out();
    const Row weights = query.Weights(op.scale, types, at, 1);
    const Row dscores = SoftmaxGradientOf(query.Products(dy, qkv, 2), weights);
    if (at.output(1) != nullptr) Store(dscores, at.output(1) + index * query.tokens);
    for (int64_t other = 0; other < query.tokens; ++other) {
      for (int64_t i = 0; i < query.width; ++i) {
        const int64_t q = query.In(0, query.token) + i;
        const int64_t k = query.In(1, other) + i;
        sums[q] += op.scale * dscores[other] * qkv[k];
        sums[k] += op.scale * dscores[other] * qkv[q];
        sums[query.In(2, other) + i] += weights[other] * dy[i];
      }
    }
  }
  Store(sums, at.output(0));
}

}  // namespace lockstep::ops::reference
