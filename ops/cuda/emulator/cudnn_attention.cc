// cuDNN's attention. What it does not promise to write stays as it was, and what it may not be
// given makes NaN.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <absl/log/absl_check.h>

#include "base/philox.h"
#include "ops/core/formats.h"
#include "ops/cuda/emulator/call.h"

namespace lockstep::ops::cuda {
namespace {

using Problem = AttentionProblem;
using Line = std::vector<float>;

// One head of one sample.
class Head {
 public:
  Head(const Problem& problem, std::span<void* const> at, int64_t sample, int64_t head)
      : it_(problem), at_(at), sample_(sample), head_(head) {}

  void Run() const {
    const std::vector<Line> q = Read(Problem::kQ);
    const std::vector<Line> k = Read(Problem::kK);
    const std::vector<Line> v = Read(Problem::kV);
    if (it_.backward) return Backward(q, k, v);
    std::vector<Line> y = Zeros(Problem::kY);
    for (int64_t query = 0; query < std::ssize(q); ++query) {
      const Line scores = Scores(query, q[query], k);
      const float largest = std::ranges::max(scores);
      double sum = 0;
      for (const float score : scores) sum += std::exp(score - largest);
      Statistic(query) = largest + static_cast<float>(std::log(sum));
      for (int64_t key = 0; key < std::ssize(k); ++key)
        AddTo(y[query], v[key], std::exp(scores[key] - Statistic(query)) * Kept(query, key));
    }
    Write(Problem::kY, y);
  }

 private:
  static float Dot(const Line& a, const Line& b) {
    return static_cast<float>(std::inner_product(a.begin(), a.end(), b.begin(), 0.0));
  }
  static void AddTo(Line& sums, const Line& terms, float factor) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * terms[i];
  }

  void Backward(const std::vector<Line>& q, const std::vector<Line>& k,
                const std::vector<Line>& v) const {
    const std::vector<Line> y = Read(Problem::kY);
    const std::vector<Line> dy = Read(Problem::kDy);
    std::vector<Line> dq = Zeros(Problem::kDq);
    std::vector<Line> dk = Zeros(Problem::kDk);
    std::vector<Line> dv = Zeros(Problem::kDv);
    for (int64_t query = 0; query < std::ssize(q); ++query) {
      const Line scores = Scores(query, q[query], k);
      const float mean = Dot(y[query], dy[query]);
      for (int64_t key = 0; key < std::ssize(k); ++key) {
        const float weight = std::exp(scores[key] - Statistic(query));
        const float dscore =
            weight * (Dot(dy[query], v[key]) * Kept(query, key) - mean) * it_.scale;
        AddTo(dq[query], k[key], dscore);
        AddTo(dk[key], q[query], dscore);
        AddTo(dv[key], dy[query], weight * Kept(query, key));
      }
    }
    Write(Problem::kDq, dq);
    Write(Problem::kDk, dk);
    Write(Problem::kDv, dv);
  }

  int32_t Entry(int tensor) const { return static_cast<const int32_t*>(at_[tensor])[sample_]; }

  Numbers Token(int tensor, int64_t token) const {
    const auto& [sizes, steps] = it_.views[tensor];
    const int64_t start =
        it_.ragged_tokens > 0 ? Entry(Problem::kStarts + tensor) : sample_ * steps[0];
    return Numbers{at_[tensor], it_.dtype}.From(
        start + head_ * sizes[1] / it_.views[Problem::kQ].sizes[1] * steps[1] + token * steps[2]);
  }

  std::vector<Line> Zeros(int tensor) const {
    const auto& sizes = it_.views[tensor].sizes;
    const int lengths =
        Problem::HasRowPerKey(tensor) ? Problem::kKeyLengths : Problem::kQueryLengths;
    const int64_t tokens = it_.has_lengths ? Entry(lengths) : sizes[2];
    ABSL_CHECK(tokens <= sizes[2]) << "a sequence is longer than its tensor";
    return {static_cast<size_t>(tokens), Line(sizes[3])};
  }

  std::vector<Line> Read(int tensor) const {
    std::vector<Line> lines = Zeros(tensor);
    for (int64_t token = 0; token < std::ssize(lines); ++token)
      Widen(Token(tensor, token), lines[token]);
    return lines;
  }

  void Write(int tensor, const std::vector<Line>& lines) const {
    for (int64_t token = 0; token < std::ssize(lines); ++token)
      Narrow(lines[token], Token(tensor, token));
  }

  float& Statistic(int64_t query) const {
    const auto& sizes = it_.views[Problem::kQ].sizes;
    return static_cast<float*>(
        at_[Problem::kStatistics])[(sample_ * sizes[1] + head_) * sizes[2] + query];
  }

  Line Scores(int64_t query, const Line& q, const std::vector<Line>& k) const {
    Line scores(k.size());
    if (it_.bias) {
      const auto& [sizes, steps] = *it_.bias;
      Widen(Numbers{at_[Problem::kBias], it_.dtype}.From(
                sample_ % sizes[0] * steps[0] + head_ % sizes[1] * steps[1] + query * steps[2]),
            scores);
    }
    for (int64_t key = 0; key < std::ssize(k); ++key) {
      scores[key] = std::isinf(scores[key]) ? NAN : scores[key] + it_.scale * Dot(q, k[key]);
      if ((it_.causal && key > query) || (it_.window > 0 && key <= query - it_.window))
        scores[key] = -INFINITY;
    }
    return scores;
  }

  float Kept(int64_t query, int64_t key) const {
    if (it_.dropout == 0) return 1;
    const auto word = [](int64_t number) { return static_cast<uint32_t>(number); };
    const Quad bits = Philox({{word(key + *static_cast<const int64_t*>(at_[Problem::kOffset])),
                               word(query), word(head_), word(sample_)}},
                             *static_cast<const uint64_t*>(at_[Problem::kSeed]));
    return bits.word[0] * 0x1p-32 >= it_.dropout ? 1 / (1 - it_.dropout) : 0;
  }

  const Problem& it_;
  std::span<void* const> at_;
  int64_t sample_;
  int64_t head_;
};

int64_t BytesSpanned(Problem::View view, int64_t ragged_tokens = 0) {
  if (ragged_tokens > 0) view.sizes = {1, view.sizes[1], ragged_tokens, view.sizes[3]};
  int64_t elements = 1;
  for (size_t axis = 0; axis < 4; ++axis) elements += (view.sizes[axis] - 1) * view.steps[axis];
  return 2 * elements;
}

}  // namespace

// Which problems the real library takes is for train/cuda_plans_test.cc to say.
Planned PlanCall(const AttentionProblem& problem, Libraries& /*libraries*/) {
  const auto [batch, heads, queries, width] = problem.views[Problem::kQ].sizes;
  if (problem.backward && problem.views[Problem::kK].sizes[1] != heads)
    return emulator::Refusal("shared heads have no gradient here");
  if (problem.bias && !problem.has_lengths)
    return emulator::Refusal("a bias without lengths can make NaN on Hopper");
  auto call = std::make_shared<emulator::Call>();
  auto& operands = call->operands = {{Problem::kStatistics, 4 * batch * heads * queries}};
  for (int tensor = 0; tensor < (problem.backward ? Problem::kStatistics : Problem::kDy);
       ++tensor) {
    operands.push_back({tensor, BytesSpanned(problem.views[tensor], problem.ragged_tokens)});
    if (problem.ragged_tokens > 0) operands.push_back({Problem::kStarts + tensor, 4 * (batch + 1)});
  }
  if (problem.bias) operands.push_back({Problem::kBias, BytesSpanned(*problem.bias)});
  if (problem.dropout > 0)
    operands.insert(operands.end(), {{Problem::kSeed, 8}, {Problem::kOffset, 8}});
  if (problem.has_lengths)
    operands.insert(operands.end(),
                    {{Problem::kQueryLengths, 4 * batch}, {Problem::kKeyLengths, 4 * batch}});
  call->run = [problem, batch, heads](std::span<void* const> at) {
    for (int64_t i = 0; i < batch * heads; ++i) Head(problem, at, i / heads, i % heads).Run();
  };
  return call;
}

}  // namespace lockstep::ops::cuda
