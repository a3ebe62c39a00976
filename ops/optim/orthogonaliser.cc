#include "ops/optim/orthogonaliser.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "ops/defs/broadcast.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/linear.h"
#include "ops/optim/update.h"

namespace lockstep::ops {
namespace {

// Jordan's, as in torch.optim.Muon. An iteration is X <- a X + (b G + c G G) X, where G = X X'.
constexpr int kIterations = 5;
constexpr float kA = 3.4445F;
constexpr float kB = -4.775F;
constexpr float kC = 2.0315F;
constexpr float kSmallestNorm = 1e-7F;

Unary Times(float factor) { return {{}, {Function::Kind::kAffine, factor}}; }

}  // namespace

absl::Status Orthogonaliser::Compile(Backend& backend, Size size) {
  const auto [rows, columns] = size;
  std::vector<Step>& steps = steps_[size];
  Types held(kWorkspace);
  held[kMatrix] = {{rows, columns}};
  absl::Status status;
  const auto run = [&](const Op& op, const std::vector<Slot>& inputs, Slot output) {
    status.Update([&]() -> absl::Status {
      RETURN_IF_ERROR(status);
      Types types;
      types.reserve(inputs.size());
      for (const Slot slot : inputs) types.push_back(held[slot]);
      ASSIGN_OR_RETURN(const Signature signature, op.SignatureFor(types));
      ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, backend.Compile(op, signature));
      kernel->Label(op, signature, Activity::kUpdate, "muon");
      held[output] = signature.outputs[0];
      offsets_[output] = std::max(offsets_[output], held[output].bytes());
      offsets_[kWorkspace] = std::max(offsets_[kWorkspace], kernel->workspace_bytes());
      steps.push_back({std::move(kernel), inputs, output});
      return absl::OkStatus();
    }());
  };
  run(SquareBlocks{}, {kMatrix}, kSquare);
  run(Reduce{{0, 1}}, {kSquare}, kGram);
  held[kGram] = {{1, 1}};
  run(Unary{{}, {Function::Kind::kPower, 0.5F}}, {kGram}, kGram);
  run(Unary{{}, {Function::Kind::kClip, kSmallestNorm, FLT_MAX}}, {kGram}, kGram);
  run(Binary{Arithmetic::kDivide}, {kMatrix, kGram}, kProduct);
  run(Times(1), {kProduct}, kMatrix);

  // The Gram matrix is that of the shorter side, and it is symmetric.
  const auto first = std::ssize(steps);
  const bool is_wide = rows <= columns;
  run(is_wide ? Op(Linear{}) : Op(LinearWeightGrad{}), {kMatrix, kMatrix}, kGram);
  run(LinearInputGrad{}, {kGram, kGram}, kSquare);
  run(Times(kB), {kGram}, kGram);
  run(Times(kC), {kSquare}, kSquare);
  run(Add{}, {kGram, kSquare}, kGram);
  run(LinearInputGrad{}, {is_wide ? kGram : kMatrix, is_wide ? kMatrix : kGram}, kProduct);
  run(Times(kA), {kMatrix}, kMatrix);
  run(Add{}, {kMatrix, kProduct}, kMatrix);
  const std::vector<Step> iteration(steps.begin() + first, steps.end());
  for (int i = 1; i < kIterations; ++i)
    steps.insert(steps.end(), iteration.begin(), iteration.end());
  run(Times(0.2F * std::sqrt(static_cast<float>(std::max(rows, columns)))), {kMatrix}, kMatrix);
  return status;
}

absl::StatusOr<Orthogonaliser> Orthogonaliser::Create(Backend& backend,
                                                      const std::vector<Size>& sizes) {
  Orthogonaliser result;
  for (const Size& size : sizes)
    RETURN_IF_ERROR(result.steps_.contains(size) ? absl::OkStatus()
                                                 : result.Compile(backend, size));
  std::vector<int64_t>& offsets = result.offsets_;
  for (int64_t& bytes : offsets) bytes = RoundUp(bytes, kAlignment);
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), int64_t{0});
  ASSIGN_OR_RETURN(result.memory_, backend.Allocate(offsets[kEnd]));
  return result;
}

void Orthogonaliser::Append(Size size, Branch& branch) const {
  for (const Step& step : steps_.at(size)) {
    Operands operands = {{}, {matrix() + offsets_[step.output]}, matrix() + offsets_[kWorkspace]};
    for (const Slot slot : step.inputs) operands.inputs.push_back(matrix() + offsets_[slot]);
    branch.push_back({step.kernel.get(), std::move(operands)});
  }
}

}  // namespace lockstep::ops
