#include "ops/defs/strided_copy.h"

#include <algorithm>
#include <ranges>

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {

template <>
void Run(const StridedCopy& op, const Signature& /*types*/, const Operands& at) {
  std::fill_n(at.output(0), Elements(op.shape), op.fill);
  for (const Move& move : op.moves) {
    for (int64_t i = 0, count = Iterations(move.loops); i < count; ++i) {
      int64_t from = move.from;
      int64_t to = move.to;
      int64_t rest = i;
      for (const Loop& loop : std::views::reverse(move.loops)) {
        from += rest % loop.size * loop.first;
        to += rest % loop.size * loop.second;
        rest /= loop.size;
      }
      at.output(0)[to] = at.input(move.input)[from];
    }
  }
}

template <>
void Run(const SparseMatMul& op, const Signature& types, const Operands& at) {
  const SparseMatrix& matrix = *op.matrix;
  const int64_t inner = types.inputs[0][2];
  for (int64_t i = 0, count = types.outputs[0].elements(); i < count; ++i) {
    const int64_t target = i / inner % matrix.targets();
    const float* x = at.input(0) + i / inner / matrix.targets() * matrix.sources * inner;
    double sum = 0;
    for (int32_t term = matrix.starts[target]; term < matrix.starts[target + 1]; ++term) {
      const auto [source, weight] = matrix.terms[term];
      sum += double{weight} * x[source * inner + i % inner];
    }
    at.output(0)[i] = Finish(sum);
  }
}

template <>
void Run(const Constant& op, const Signature& /*types*/, const Operands& at) {
  std::ranges::copy(*op.values, at.output(0));
}

}  // namespace lockstep::ops::reference
