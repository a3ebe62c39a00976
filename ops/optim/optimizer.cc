#include "ops/optim/optimizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include <absl/log/absl_check.h>

#include "ops/defs/elementwise.h"

namespace lockstep::ops {

absl::StatusOr<std::unique_ptr<Kernel>> CompileWithoutWorkspace(Backend& backend, const Op& op,
                                                                Types inputs, Activity activity) {
  ASSIGN_OR_RETURN(const Signature signature, op.SignatureFor(std::move(inputs)));
  ASSIGN_OR_RETURN(std::unique_ptr<Kernel> kernel, backend.Compile(op, signature));
  ABSL_CHECK_EQ(kernel->workspace_bytes(), 0) << op.name();
  kernel->Label(op, signature, activity);
  return kernel;
}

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

absl::StatusOr<Accumulator> Accumulator::Create(Backend& backend, const StateSegments& segments) {
  Accumulator accumulator;
  accumulator.layout_ = ContributionLayout(segments);
  for (const auto [floats, dtype] : accumulator.layout_.Sections({0, segments.size()})) {
    const TensorType term = {{floats.size()}, dtype};
    Section& section = accumulator.sections_.emplace_back(floats.begin);
    ASSIGN_OR_RETURN(section.start, CompileWithoutWorkspace(backend, Cast{DType::kF32}, {term}));
    ASSIGN_OR_RETURN(section.add, CompileWithoutWorkspace(backend, Add{}, {{term.shape}, term}));
  }
  return accumulator;
}

void Accumulator::Append(Address contribution, Address sum, bool first, Branch& branch) const {
  for (const Section& section : sections_) {
    const Address term = contribution + layout_.OffsetOf(section.begin);
    const Address total = sum + section.begin * 4;
    branch.push_back(first ? Launch{section.start.get(), {{term}, {total}}}
                           : Launch{section.add.get(), {{total, term}, {total}}});
  }
}

std::vector<Partition::Block> Optimizer::Owned(Range floats) const {
  if (!slice_) return {{floats, 0, floats.begin}};
  std::vector<Partition::Block> blocks = slice_->partition.Cut(floats);
  std::erase_if(blocks, [&](const auto& block) { return block.owner != slice_->owner; });
  // Every worker updates its own statistics and metrics.
  if (const Range rest = Overlap(floats, {segments_.parameters, segments_.size()}); rest.size() > 0)
    blocks.push_back({rest, slice_->owner, slice_->partition.SliceFloats(slice_->owner)});
  return blocks;
}

std::vector<Partition::Block> Optimizer::StoredBlocks(size_t moment, Range floats) const {
  if (std::cmp_less(moment, rule_.moments())) return Owned(floats);
  return {{floats, 0, floats.begin}};
}

int64_t Optimizer::IndexInSum(int64_t index) const {
  if (!slice_ || !slice_->has_sliced_sum) return index;
  if (index < segments_.parameters) return Owned({index, index + 1})[0].local;
  return slice_->partition.SliceFloats(slice_->owner) + index - segments_.parameters;
}

absl::Status Optimizer::ReadMoment(size_t moment, int64_t begin, std::span<float> to) const {
  for (const auto& [floats, owner, local] : StoredBlocks(moment, {begin, begin + std::ssize(to)})) {
    RETURN_IF_ERROR(
        moments()[moment].Read(*backend_, local, to.subspan(floats.begin - begin, floats.size())));
  }
  return absl::OkStatus();
}

absl::Status Optimizer::WriteMoment(size_t moment, int64_t begin,
                                    std::span<const float> from) const {
  for (const auto& [floats, owner, local] :
       StoredBlocks(moment, {begin, begin + std::ssize(from)})) {
    RETURN_IF_ERROR(moments()[moment].Write(*backend_, local,
                                            from.subspan(floats.begin - begin, floats.size())));
  }
  return absl::OkStatus();
}

absl::Status Optimizer::AddParts(Range floats, const ParameterRun& run) {
  for (const Partition::Block& block : Owned(floats)) {
    for (const auto [section, dtype] : ContributionLayout(segments_).Sections(block.floats))
      RETURN_IF_ERROR(AddPart(section, block.local + section.begin - block.floats.begin, run));
  }
  return absl::OkStatus();
}

absl::Status Optimizer::AddPart(Range floats, int64_t local, const ParameterRun& run) {
  const std::pair group = {run.rate_factor, run.weight_decay};
  if (std::ranges::count(groups_, group) == 0) groups_.push_back(group);
  UpdateRule rule = rule_;
  if (rule.kind == OptimizerKind::kMuon && run.matrix.first == 0) rule.kind = OptimizerKind::kAdamW;
  Part& part =
      parts_.emplace_back(floats.begin, local, std::ranges::find(groups_, group) - groups_.begin());
  const StateSegments segments = Slice(segments_, floats);
  for (const DType sum_type :
       {DType::kF32, ContributionLayout(segments_).Sections(floats)[0].dtype}) {
    Types inputs = {{{kUpdateScalarWords}}};
    for (int halves = 1; halves <= 2; ++halves) {
      inputs.push_back({{floats.size()}, sum_type});
      ASSIGN_OR_RETURN(part.kernels.emplace_back(),
                       CompileWithoutWorkspace(*backend_, Update{rule, segments}, inputs));
    }
  }
  if (rule_.kind == OptimizerKind::kLamb && segments.parameters > 0)
    return CompileTrust(segments.parameters, part);
  if (rule.kind != OptimizerKind::kMuon) return absl::OkStatus();
  part.matrix = run.matrix;
  ASSIGN_OR_RETURN(
      part.muon_step,
      CompileWithoutWorkspace(*backend_, Update{{OptimizerKind::kMuonStep}, {floats.size()}},
                              {{{kUpdateScalarWords}}, {{floats.size()}}}));
  return absl::OkStatus();
}

absl::Status Optimizer::CompileTrust(int64_t parameters, Part& part) const {
  const TensorType scalars = {{kUpdateScalarWords}};
  Types inputs = {scalars, {{parameters}}, {{parameters}}, {{parameters}}};
  for (int halves = 1; halves <= 2; ++halves) {
    inputs.push_back({{parameters}});
    ASSIGN_OR_RETURN(part.trust_squares.emplace_back(),
                     CompileWithoutWorkspace(*backend_, TrustSquares{rule_}, inputs));
  }
  ASSIGN_OR_RETURN(part.trust_ratio,
                   CompileWithoutWorkspace(*backend_, TrustRatio{},
                                           {{{2, CeilDiv(parameters, kNormBlock)}}, scalars}));
  return absl::OkStatus();
}

Address Optimizer::AppendTrust(const Part& part, const Operands& update, Branch& branch) const {
  const Address squares = trust_->address() + kAlignment;
  Operands operands = {update.inputs, {squares}};
  operands.inputs.insert(operands.inputs.begin() + 1, update.outputs.begin(), update.outputs.end());
  branch.push_back({part.trust_squares[update.inputs.size() - 2].get(), std::move(operands)});
  branch.push_back({part.trust_ratio.get(), {{squares, update.inputs[0]}, {trust_->address()}}});
  return trust_->address();
}

void Optimizer::AppendMuon(const Part& part, Launch momentum, Branch& branch) const {
  const Address matrix = orthogonaliser_->matrix();
  const Address weights = std::exchange(momentum.operands.outputs[0], matrix);
  branch.push_back(std::move(momentum));
  orthogonaliser_->Append(part.matrix, branch);
  branch.push_back({part.muon_step.get(), {{ScalarsOf(part.group), matrix}, {weights}}});
}

absl::Status Optimizer::CompileNorm() {
  // A sliced sum always gives its squares, since no worker could report the norm otherwise.
  const bool sliced = slice_ && slice_->has_sliced_sum;
  if (segments_.parameters == 0 || (!sliced && !rule_.needs_norm())) return absl::OkStatus();
  const Range all = {0, segments_.parameters};
  for (const Partition::Block& block :
       sliced ? Owned(all) : std::vector<Partition::Block>{{all, 0, 0}}) {
    ASSIGN_OR_RETURN(auto kernel,
                     CompileWithoutWorkspace(*backend_, SquareBlocks{}, {{{block.floats.size()}}}));
    square_.emplace_back(block, std::move(kernel));
  }
  if (!rule_.needs_norm()) return absl::OkStatus();
  const TensorType squares = {{CeilDiv(segments_.parameters, kNormBlock)}};
  ASSIGN_OR_RETURN(
      scaling_kernel_,
      rule_.growth_interval == 0
          ? CompileWithoutWorkspace(*backend_, Clip{static_cast<float>(rule_.clip_norm)}, {squares})
          : CompileWithoutWorkspace(*backend_, Unscale{rule_},
                                    {squares, {{kLossScalerWords}}, {{kStepHyperparameterWords}}}));
  return absl::OkStatus();
}

absl::StatusOr<Optimizer> Optimizer::Create(Backend& backend, const Update& update,
                                            const FlatBuffer& state,
                                            std::span<const ParameterRun> runs,
                                            std::optional<MovingAverage::Settings> averaging,
                                            std::optional<OptimizerSlice> slice) {
  const StateSegments& segments = update.segments;
  ASSIGN_OR_RETURN(TreeAdder adder, TreeAdder::Create(backend, segments.size()));
  Optimizer optimizer(backend, update, std::move(adder));
  optimizer.slice_ = std::move(slice);
  Update own = update;
  if (optimizer.slice_)
    own.segments = {optimizer.slice_->partition.SliceFloats(optimizer.slice_->owner)};
  const ParameterRun only = {segments.parameters, 1, update.rule.weight_decay};
  std::vector<Orthogonaliser::Size> matrices;
  int64_t begin = 0;
  for (ParameterRun run : runs.empty() ? std::span(&only, 1) : runs) {
    if (const auto [rows, columns] = run.matrix; rows > 0) {
      if (!optimizer.Owned({begin, run.end}).empty()) matrices.push_back(run.matrix);
      RETURN_IF_ERROR(optimizer.AddParts({begin, begin + rows * columns}, run));
      begin = run.end;
      run.matrix = {};
    }
    // The last also takes the statistics and the metrics.
    const int64_t end = run.end == segments.parameters ? segments.size() : run.end;
    if (begin == end) continue;
    RETURN_IF_ERROR(optimizer.AddParts({std::exchange(begin, end), end}, run));
  }
  if (!matrices.empty()) {
    ASSIGN_OR_RETURN(optimizer.orthogonaliser_, Orthogonaliser::Create(backend, matrices));
  }

  static_assert(sizeof(UpdateScalars) <= kAlignment / 2);
  std::vector offsets = {std::ssize(optimizer.groups_) * kAlignment};
  for (int i = 0; i < update.rule.moments(); ++i) {
    offsets.push_back(offsets.back() + RoundUp(MomentLayout(own, i).bytes(), kAlignment));
  }
  const int64_t blocks = CeilDiv(segments.parameters, kNormBlock);
  ASSIGN_OR_RETURN(optimizer.memory_, backend.Allocate(offsets.back() + blocks * 4));
  optimizer.squares_ = optimizer.memory_->address() + offsets.back();
  optimizer.buffers_ = {state};
  for (int i = 0; i < update.rule.moments(); ++i) {
    optimizer.buffers_.push_back({optimizer.memory_->address() + offsets[i], MomentLayout(own, i)});
  }
  if (averaging) {
    ASSIGN_OR_RETURN(optimizer.average_,
                     MovingAverage::Create(backend, *averaging, state.start, segments.parameters));
    optimizer.buffers_.push_back({optimizer.average_->average(), {segments.parameters}});
  }

  if (update.rule.kind == OptimizerKind::kLamb) {
    ASSIGN_OR_RETURN(optimizer.trust_, backend.Allocate(kAlignment + 2 * blocks * 4));
  }
  RETURN_IF_ERROR(optimizer.CompileNorm());
  if (state.layout.has_copy) {
    ASSIGN_OR_RETURN(optimizer.copy_,
                     CompileWithoutWorkspace(backend, Cast{DType::kScaledE4M3},
                                             {{{segments.packed}, state.layout.dtype}}));
  }
  return optimizer;
}

int64_t Optimizer::moment_bytes() const {
  int64_t bytes = 0;
  for (const FlatBuffer& moment : moments()) bytes += moment.layout.bytes();
  return bytes;
}

absl::Status Optimizer::Prepare(double learning_rate, int64_t steps) const {
  if (rule_.growth_interval == 0) return PrepareAfter({}, learning_rate, steps, steps);
  RETURN_IF_ERROR(average_ ? average_->Prepare(steps) : absl::OkStatus());
  for (int64_t i = 0; i < std::ssize(groups_); ++i) {
    const std::array hyperparameters = {
        StepHyperparameters{learning_rate * groups_[i].first, groups_[i].second, steps}};
    RETURN_IF_ERROR(backend_->Upload(BytesOf(hyperparameters), HyperparametersOf(i)));
  }
  return absl::OkStatus();
}

absl::Status Optimizer::PrepareAfter(const GradientScaling& scaling, double learning_rate,
                                     int64_t updates, int64_t steps) const {
  RETURN_IF_ERROR(average_ ? average_->Prepare(steps) : absl::OkStatus());
  UpdateRule rule = rule_;
  for (int64_t i = 0; i < std::ssize(groups_); ++i) {
    rule.weight_decay = groups_[i].second;
    std::array scalars = {ScalarsFor(rule, learning_rate * groups_[i].first, updates)};
    scalars[0].gradient_scale = scaling.gradient_scale;
    scalars[0].skip = scaling.skip ? 1 : 0;
    RETURN_IF_ERROR(backend_->Upload(BytesOf(scalars), ScalarsOf(i)));
  }
  return absl::OkStatus();
}

std::vector<Address> Optimizer::Append(int64_t shards, std::vector<PartialSum> sums,
                                       std::span<const Address> buffers, Program& program) const {
  if (scaling_kernel_) {
    const Address whole = AppendSquares(shards, std::move(sums), buffers, program);
    AppendAfterSquares(whole, program);
    return {whole};
  }
  adder_.Append(shards, sums, buffers, 2, program);
  ABSL_CHECK(sums.size() <= 2 && sums[0].shards.begin == 0 && sums.back().shards.end == shards);
  std::vector<Address> parts;
  parts.reserve(sums.size());
  for (const PartialSum& sum : sums) parts.push_back(buffers[sum.buffer]);
  AppendUpdate(parts, program);
  return parts;
}

void Optimizer::AppendAfterSquares(Address sum, Program& program) const {
  Branch launches;
  for (int64_t i = 0; scaling_kernel_ && i < std::ssize(groups_); ++i) {
    Operands operands = {{squares_}, {ScalarsOf(i)}};
    if (rule_.growth_interval != 0) {
      // The next scaler goes into the sum, whose metrics then replace the state's.
      const int64_t scaler = segments_.size() - kLossScalerWords;
      operands.inputs.insert(operands.inputs.end(), {buffers_[0].At(scaler), HyperparametersOf(i)});
      operands.outputs.push_back(sum + IndexInSum(scaler) * 4);
    }
    launches.push_back({scaling_kernel_.get(), std::move(operands)});
  }
  if (!launches.empty()) program.push_back({std::move(launches)});
  AppendUpdate({&sum, 1}, program);
}

Address Optimizer::AppendSquares(int64_t shards, std::vector<PartialSum> sums,
                                 std::span<const Address> buffers, Program& program) const {
  adder_.Append(shards, sums, buffers, 1, program);
  ABSL_CHECK(sums[0].shards == (Range{0, shards}));
  const Address whole = buffers[sums[0].buffer];
  Branch squares;
  for (const auto& [block, kernel] : square_) {
    squares.push_back(
        {kernel.get(),
         {{whole + 4 * block.local}, {squares_ + 4 * (block.floats.begin / kNormBlock)}}});
  }
  if (!squares.empty()) program.push_back({std::move(squares)});
  return whole;
}

void Optimizer::AppendUpdate(std::span<const Address> parts, Program& program,
                             bool contributions) const {
  const FlatLayout sum =
      contributions ? ContributionLayout(segments_) : FlatLayout{segments_.size()};
  Branch& updates = program.emplace_back(1)[0];
  for (const Part& part : parts_) {
    Operands operands = {{ScalarsOf(part.group)}};
    for (const Address half : parts)
      operands.inputs.push_back(half + sum.OffsetOf(IndexInSum(part.begin)));
    operands.outputs.push_back(buffers_[0].At(part.begin));
    for (const FlatBuffer& moment : moments().first(rule_.moments()))
      operands.outputs.push_back(moment.At(part.local));
    if (part.trust_ratio) operands.inputs[0] = AppendTrust(part, operands, updates);
    const size_t kernel = (contributions ? 2 : 0) + parts.size() - 1;
    Launch update = {part.kernels[kernel].get(), std::move(operands)};
    part.muon_step ? AppendMuon(part, std::move(update), updates)
                   : updates.push_back(std::move(update));
  }
  if (average_ && !slice_) average_->AppendUpdate(updates);
  if (!copy_) return;
  const FlatBuffer& state = buffers_[0];
  const int64_t first = state.layout.packed.begin;
  updates.push_back(
      {copy_.get(), {{state.At(first)}, {state.start + state.layout.CopyOffsetOf(first)}}});
}

void Optimizer::AppendAverage(Program& program) const {
  if (average_) average_->AppendUpdate(program.emplace_back(1)[0]);
}

}  // namespace lockstep::ops
