#include "ops/rearrange.h"

#include <algorithm>
#include <numeric>

#include "ops/gradient.h"
#include "ops/op.h"

namespace lockstep::ops {

bool Rearrange::leaves_gaps() const {
  int64_t written = 0;
  for (const Move& move : moves) written += Iterations(move.loops);
  return written < Elements(shape);
}

absl::StatusOr<Types> Rearrange::Infer(TypesView inputs) const {
  for (const Move& move : moves) {
    if (move.loops.size() > kMaxLoops) return BadInput("moves over ", kMaxLoops, " axes at once");
  }
  return Types{{shape, inputs[0].dtype}};
}

void Rearrange::Differentiate(GradientBuilder& builder) const {
  for (size_t input = 0; input < builder.inputs().size(); ++input) {
    Rearrange back = {builder.type(builder.inputs()[input]).shape};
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

void Mixture::Add(int64_t source, double weight) {
  terms.push_back({static_cast<int32_t>(source), static_cast<float>(weight)});
}

Mixture Mixture::Transposed() const {
  Mixture back = {targets(), std::vector<int32_t>(sources + 1), std::vector<Term>(terms.size())};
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

absl::StatusOr<Types> Blend::Infer(TypesView inputs) const {
  return Types{{{inputs[0][0], mixture->targets(), inputs[0][2]}, inputs[0].dtype}};
}

void Blend::Differentiate(GradientBuilder& builder) const {
  const Blend back = {std::make_shared<Mixture>(mixture->Transposed())};
  builder.SetGradient(0, builder.Emit(back, {builder.output_gradient()})[0]);
}

Constant Constant::Filled(const Shape& shape, float value) {
  return {shape, std::make_shared<std::vector<float>>(Elements(shape), value)};
}

}  // namespace lockstep::ops
