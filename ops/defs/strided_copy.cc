#include "ops/defs/strided_copy.h"

#include <algorithm>
#include <numeric>

#include "ops/core/gradient.h"
#include "ops/core/op.h"

namespace lockstep::ops {

bool StridedCopy::leaves_gaps() const {
  int64_t written = 0;
  for (const Move& move : moves) written += Iterations(move.loops);
  return written < Elements(shape);
}

absl::StatusOr<Types> StridedCopy::Infer(TypesView inputs) const {
  for (const Move& move : moves) {
    if (move.loops.size() > kMaxLoops) return BadInput("moves over ", kMaxLoops, " axes at once");
  }
  return Types{{shape, inputs[0].dtype}};
}

void StridedCopy::Differentiate(GradientBuilder& builder) const {
  for (size_t input = 0; input < builder.inputs().size(); ++input) {
    if (!builder.Wants(input)) continue;
    StridedCopy back = {builder.type(builder.inputs()[input]).shape};
    for (const Move& move : moves) {
      if (move.input != input) continue;
      Loops loops = move.loops;
      for (Loop& loop : loops) std::swap(loop.first, loop.second);
      // Kernels write in the order of the loops.
      std::ranges::stable_sort(loops, std::greater(),
                               [](const Loop& it) { return std::abs(it.second); });
      back.moves.push_back({0, move.to, move.from, Merged(loops)});
    }
    builder.SetGradient(input, builder.Emit(std::move(back), {builder.output_gradient()})[0]);
  }
}

void SparseMatrix::Add(int64_t source, double weight) {
  terms.push_back({static_cast<int32_t>(source), static_cast<float>(weight)});
}

SparseMatrix SparseMatrix::Transposed() const {
  SparseMatrix back = {targets(), std::vector<int32_t>(sources + 1),
                       std::vector<Term>(terms.size())};
  for (const Term& term : terms) ++back.starts[term.source + 1];
  std::partial_sum(back.starts.begin(), back.starts.end(), back.starts.begin());
  std::vector<int32_t> next = back.starts;
  for (int32_t target = 0; target < targets(); ++target) {
    for (int32_t i = starts[target]; i < starts[target + 1]; ++i) {
      back.terms[next[terms[i].source]++] = {target, terms[i].weight};
    }
  }
  return back;
}

absl::StatusOr<Types> SparseMatMul::Infer(TypesView inputs) const {
  return Types{{{inputs[0][0], matrix->targets(), inputs[0][2]}, inputs[0].dtype}};
}

void SparseMatMul::Differentiate(GradientBuilder& builder) const {
  const SparseMatMul back = {std::make_shared<SparseMatrix>(matrix->Transposed())};
  builder.SetGradient(0, builder.Emit(back, {builder.output_gradient()})[0]);
}

Constant Constant::Filled(const Shape& shape, float value) {
  return {shape, std::make_shared<std::vector<float>>(Elements(shape), value)};
}

}  // namespace lockstep::ops
