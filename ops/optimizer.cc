#include "ops/optimizer.h"

#include <array>

#include <absl/log/absl_check.h>

namespace lockstep::ops {
namespace {

absl::StatusOr<std::unique_ptr<Kernel>> CompileWithoutWorkspace(Backend& backend, const Op& op,
                                                                Types inputs) {
  ASSIGN_OR_RETURN(const Signature signature, SignatureOf(op, std::move(inputs)));
  ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, backend.Compile(op, signature));
  ABSL_CHECK_EQ(kernel->workspace_bytes(), 0) << NameOf(op);
  return kernel;
}

}  // namespace

absl::StatusOr<TreeAdder> TreeAdder::Create(Backend& backend, int64_t floats) {
  ASSIGN_OR_RETURN(auto add, CompileWithoutWorkspace(backend, Add{}, Types(2, {{floats}})));
  return TreeAdder(std::move(add));
}

void TreeAdder::Append(int64_t shards, std::vector<PartialSum>& sums,
                       std::span<const Address> buffers, size_t stop_at, Program& program) const {
  while (sums.size() > stop_at) {
    Stage stage;
    for (const auto [into, from] : MergeSiblings(shards, sums)) {
      const Launch add = {add_.get(), {{buffers[into], buffers[from]}, {buffers[into]}}};
      stage.push_back({add});
    }
    if (stage.empty()) return;
    program.push_back(std::move(stage));
  }
}

absl::StatusOr<Optimizer> Optimizer::Create(Backend& backend, const Update& update, Address state) {
  const TensorType sum = {{update.segments.size()}};
  ASSIGN_OR_RETURN(TreeAdder adder, TreeAdder::Create(backend, sum.elements()));
  Optimizer optimizer(backend, update.rule, std::move(adder));

  static_assert(sizeof(UpdateScalars) <= kAlignment);
  const int64_t moment_bytes = RoundUp(update.segments.parameters * 4, kAlignment);
  const int moments = update.rule.moments();
  const int64_t blocks = CeilDiv(update.segments.parameters, kNormBlock);
  const int64_t squares_offset = kAlignment + moments * moment_bytes;
  ASSIGN_OR_RETURN(optimizer.memory_, backend.Allocate(squares_offset + blocks * 4));
  optimizer.squares_ = optimizer.memory_->address() + squares_offset;
  optimizer.outputs_ = {state};
  for (int i = 0; i < moments; ++i) {
    optimizer.outputs_.push_back(optimizer.memory_->address() + kAlignment + i * moment_bytes);
  }

  Types inputs = {{{kUpdateScalarWords}}};
  for (int parts = 1; parts <= 2; ++parts) {
    inputs.push_back(sum);
    ASSIGN_OR_RETURN(optimizer.updates_.emplace_back(),
                     CompileWithoutWorkspace(backend, update, inputs));
  }
  if (update.rule.clip_norm != 0 && blocks > 0) {
    ASSIGN_OR_RETURN(optimizer.square_, CompileWithoutWorkspace(backend, SquareBlocks{},
                                                                {{{update.segments.parameters}}}));
    const Clip clip = {static_cast<float>(update.rule.clip_norm)};
    ASSIGN_OR_RETURN(optimizer.clip_, CompileWithoutWorkspace(backend, clip, {{{blocks}}}));
  }
  return optimizer;
}

absl::Status Optimizer::Prepare(double learning_rate, int64_t updates, float gradient_scale) const {
  std::array scalars = {ScalarsFor(rule_, learning_rate, updates)};
  scalars[0].gradient_scale = gradient_scale;
  return backend_->Upload(BytesOf(scalars), memory_->address());
}

void Optimizer::Append(int64_t shards, std::vector<PartialSum> sums,
                       std::span<const Address> buffers, Program& program) const {
  std::vector<Address> parts;
  if (clip_) {
    parts.push_back(AppendSquares(shards, std::move(sums), buffers, program));
    program.push_back({Branch{{clip_.get(), {{squares_}, {memory_->address()}}}}});
  } else {
    adder_.Append(shards, sums, buffers, 2, program);
    ABSL_CHECK(sums.size() <= 2 && sums[0].shards.begin == 0 && sums.back().shards.end == shards);
    for (const PartialSum& sum : sums) parts.push_back(buffers[sum.buffer]);
  }
  AppendUpdate(parts, program);
}

Address Optimizer::AppendSquares(int64_t shards, std::vector<PartialSum> sums,
                                 std::span<const Address> buffers, Program& program) const {
  adder_.Append(shards, sums, buffers, 1, program);
  ABSL_CHECK(sums[0].shards == (Range{0, shards}));
  const Address whole = buffers[sums[0].buffer];
  if (square_) program.push_back({Branch{{square_.get(), {{whole}, {squares_}}}}});
  return whole;
}

void Optimizer::AppendUpdate(std::span<const Address> parts, Program& program) const {
  Launch update = {updates_[parts.size() - 1].get(), {{memory_->address()}, outputs_}};
  update.operands.inputs.insert(update.operands.inputs.end(), parts.begin(), parts.end());
  program.push_back({Branch{update}});
}

}  // namespace lockstep::ops
