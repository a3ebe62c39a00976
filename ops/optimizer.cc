#include "ops/optimizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/log/absl_check.h>

namespace lockstep::ops {
namespace {

absl::StatusOr<std::unique_ptr<Kernel>> CompileWithoutWorkspace(Backend& backend, const Op& op,
                                                                Types inputs) {
  ASSIGN_OR_RETURN(const Signature signature, SignatureOf(op, std::move(inputs)));
  ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, backend.Compile(op, signature));
  ABSL_CHECK_EQ(kernel->workspace_bytes(), 0) << NameOf(op);
  kernel->Label(op, signature, Activity::kUpdate);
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

absl::Status Optimizer::AddPart(const StateSegments& whole, Range floats, const ParameterRun& run) {
  const std::pair setting = {run.rate_factor, run.weight_decay};
  if (std::ranges::count(settings_, setting) == 0) settings_.push_back(setting);
  Part& part =
      parts_.emplace_back(floats.begin, std::ranges::find(settings_, setting) - settings_.begin());
  Types inputs = {{{kUpdateScalarWords}}};
  for (int halves = 1; halves <= 2; ++halves) {
    inputs.push_back({{floats.size()}});
    ASSIGN_OR_RETURN(
        part.kernels.emplace_back(),
        CompileWithoutWorkspace(*backend_, Update{rule_, Slice(whole, floats)}, inputs));
  }
  return absl::OkStatus();
}

absl::StatusOr<Optimizer> Optimizer::Create(Backend& backend, const Update& update, Address state,
                                            std::span<const ParameterRun> runs) {
  ASSIGN_OR_RETURN(TreeAdder adder, TreeAdder::Create(backend, update.segments.size()));
  Optimizer optimizer(backend, update.rule, std::move(adder));
  const ParameterRun only = {update.segments.parameters, 1, update.rule.weight_decay};
  int64_t begin = 0;
  for (const ParameterRun& run : runs.empty() ? std::span(&only, 1) : runs) {
    // The last also takes the statistics and the figures.
    const int64_t end = run.end == update.segments.parameters ? update.segments.size() : run.end;
    RETURN_IF_ERROR(optimizer.AddPart(update.segments, {std::exchange(begin, end), end}, run));
  }

  static_assert(sizeof(UpdateScalars) <= kAlignment);
  const int64_t scalar_bytes = std::ssize(optimizer.settings_) * kAlignment;
  const int64_t moment_bytes = RoundUp(update.segments.parameters * 4, kAlignment);
  const int moments = update.rule.moments();
  const int64_t blocks = CeilDiv(update.segments.parameters, kNormBlock);
  const int64_t squares_offset = scalar_bytes + moments * moment_bytes;
  ASSIGN_OR_RETURN(optimizer.memory_, backend.Allocate(squares_offset + blocks * 4));
  optimizer.squares_ = optimizer.memory_->address() + squares_offset;
  optimizer.outputs_ = {state};
  for (int i = 0; i < moments; ++i) {
    optimizer.outputs_.push_back(optimizer.memory_->address() + scalar_bytes + i * moment_bytes);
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
  UpdateRule rule = rule_;
  for (int64_t i = 0; i < std::ssize(settings_); ++i) {
    rule.weight_decay = settings_[i].second;
    std::array scalars = {ScalarsFor(rule, learning_rate * settings_[i].first, updates)};
    scalars[0].gradient_scale = gradient_scale;
    RETURN_IF_ERROR(backend_->Upload(BytesOf(scalars), ScalarsOf(i)));
  }
  return absl::OkStatus();
}

std::vector<Address> Optimizer::Append(int64_t shards, std::vector<PartialSum> sums,
                                       std::span<const Address> buffers, Program& program) const {
  std::vector<Address> parts;
  if (clip_) {
    parts.push_back(AppendSquares(shards, std::move(sums), buffers, program));
    Branch& clips = program.emplace_back(1)[0];
    for (int64_t i = 0; i < std::ssize(settings_); ++i) {
      clips.push_back({clip_.get(), {{squares_}, {ScalarsOf(i)}}});
    }
  } else {
    adder_.Append(shards, sums, buffers, 2, program);
    ABSL_CHECK(sums.size() <= 2 && sums[0].shards.begin == 0 && sums.back().shards.end == shards);
    for (const PartialSum& sum : sums) parts.push_back(buffers[sum.buffer]);
  }
  AppendUpdate(parts, program);
  return parts;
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
  Branch& updates = program.emplace_back(1)[0];
  for (const Part& part : parts_) {
    Operands operands = {{ScalarsOf(part.setting)}};
    for (const Address half : parts) operands.inputs.push_back(half + part.begin * 4);
    for (const Address row : outputs_) operands.outputs.push_back(row + part.begin * 4);
    updates.push_back({part.kernels[parts.size() - 1].get(), std::move(operands)});
  }
}

}  // namespace lockstep::ops
