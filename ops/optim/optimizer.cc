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

absl::Status Optimizer::AddParts(Range floats, const ParameterRun& run) {
  const std::pair setting = {run.rate_factor, run.weight_decay};
  if (std::ranges::count(settings_, setting) == 0) settings_.push_back(setting);
  UpdateRule rule = rule_;
  if (rule.kind == OptimizerKind::kMuon && run.matrix.first == 0) rule.kind = OptimizerKind::kAdamW;
  for (const auto [section, dtype] : ContributionLayout(segments_).Sections(floats)) {
    Part& part = parts_.emplace_back(section.begin,
                                     std::ranges::find(settings_, setting) - settings_.begin());
    for (const DType sum_type : {DType::kF32, dtype}) {
      Types inputs = {{{kUpdateScalarWords}}};
      for (int halves = 1; halves <= 2; ++halves) {
        inputs.push_back({{section.size()}, sum_type});
        ASSIGN_OR_RETURN(
            part.kernels.emplace_back(),
            CompileWithoutWorkspace(*backend_, Update{rule, Slice(segments_, section)}, inputs));
      }
    }
    if (const int64_t size = Slice(segments_, section).parameters;
        rule_.kind == OptimizerKind::kLamb && size > 0) {
      RETURN_IF_ERROR(CompileTrust(size, part));
    }
    if (rule.kind != OptimizerKind::kMuon) continue;
    part.matrix = run.matrix;
    ASSIGN_OR_RETURN(
        part.muon_step,
        CompileWithoutWorkspace(*backend_, Update{{OptimizerKind::kMuonStep}, {section.size()}},
                                {{{kUpdateScalarWords}}, {{section.size()}}}));
  }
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
  branch.push_back({part.muon_step.get(), {{ScalarsOf(part.setting), matrix}, {weights}}});
}

absl::Status Optimizer::CompileNorm() {
  ASSIGN_OR_RETURN(square_,
                   CompileWithoutWorkspace(*backend_, SquareBlocks{}, {{{segments_.parameters}}}));
  const TensorType squares = {{CeilDiv(segments_.parameters, kNormBlock)}};
  ASSIGN_OR_RETURN(
      judge_,
      rule_.growth_interval == 0
          ? CompileWithoutWorkspace(*backend_, Clip{static_cast<float>(rule_.clip_norm)}, {squares})
          : CompileWithoutWorkspace(*backend_, Unscale{rule_},
                                    {squares, {{kLossScalerWords}}, {{kStepOrderWords}}}));
  return absl::OkStatus();
}

absl::StatusOr<Optimizer> Optimizer::Create(Backend& backend, const Update& update,
                                            const FlatBuffer& state,
                                            std::span<const ParameterRun> runs,
                                            std::optional<MovingAverage::Settings> averaging) {
  const StateSegments& segments = update.segments;
  ASSIGN_OR_RETURN(TreeAdder adder, TreeAdder::Create(backend, segments.size()));
  Optimizer optimizer(backend, update, std::move(adder));
  const ParameterRun only = {segments.parameters, 1, update.rule.weight_decay};
  std::vector<Orthogonaliser::Size> matrices;
  int64_t begin = 0;
  for (ParameterRun run : runs.empty() ? std::span(&only, 1) : runs) {
    if (const auto [rows, columns] = run.matrix; rows > 0) {
      matrices.push_back(run.matrix);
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
  std::vector offsets = {std::ssize(optimizer.settings_) * kAlignment};
  for (int i = 0; i < update.rule.moments(); ++i) {
    offsets.push_back(offsets.back() + RoundUp(MomentLayout(update, i).bytes(), kAlignment));
  }
  const int64_t blocks = CeilDiv(segments.parameters, kNormBlock);
  ASSIGN_OR_RETURN(optimizer.memory_, backend.Allocate(offsets.back() + blocks * 4));
  optimizer.squares_ = optimizer.memory_->address() + offsets.back();
  optimizer.rows_ = {state};
  for (int i = 0; i < update.rule.moments(); ++i) {
    optimizer.rows_.push_back({optimizer.memory_->address() + offsets[i], MomentLayout(update, i)});
  }
  if (averaging) {
    ASSIGN_OR_RETURN(optimizer.average_,
                     MovingAverage::Create(backend, *averaging, state.start, segments.parameters));
    optimizer.rows_.push_back({optimizer.average_->average(), {segments.parameters}});
  }

  if (update.rule.kind == OptimizerKind::kLamb) {
    ASSIGN_OR_RETURN(optimizer.trust_, backend.Allocate(kAlignment + 2 * blocks * 4));
  }
  if (update.rule.needs_norm() && blocks > 0) {
    RETURN_IF_ERROR(optimizer.CompileNorm());
  }
  if (state.layout.has_copy) {
    ASSIGN_OR_RETURN(optimizer.copy_,
                     CompileWithoutWorkspace(backend, Cast{DType::kScaledE4M3},
                                             {{{segments.packed}, state.layout.dtype}}));
  }
  return optimizer;
}

int64_t Optimizer::moment_bytes() const {
  return MomentBytes({rule_, segments_}) + (average_ ? 4 * segments_.parameters : 0);
}

absl::Status Optimizer::Prepare(double learning_rate, int64_t steps) const {
  if (rule_.growth_interval == 0) return PrepareAfter({}, learning_rate, steps, steps);
  RETURN_IF_ERROR(average_ ? average_->Prepare(steps) : absl::OkStatus());
  for (int64_t i = 0; i < std::ssize(settings_); ++i) {
    const std::array order = {
        StepOrder{learning_rate * settings_[i].first, settings_[i].second, steps}};
    RETURN_IF_ERROR(backend_->Upload(BytesOf(order), OrderOf(i)));
  }
  return absl::OkStatus();
}

absl::Status Optimizer::PrepareAfter(const Verdict& verdict, double learning_rate, int64_t updates,
                                     int64_t steps) const {
  RETURN_IF_ERROR(average_ ? average_->Prepare(steps) : absl::OkStatus());
  UpdateRule rule = rule_;
  for (int64_t i = 0; i < std::ssize(settings_); ++i) {
    rule.weight_decay = settings_[i].second;
    std::array scalars = {ScalarsFor(rule, learning_rate * settings_[i].first, updates)};
    scalars[0].gradient_scale = verdict.gradient_scale;
    scalars[0].skip = verdict.skip ? 1 : 0;
    RETURN_IF_ERROR(backend_->Upload(BytesOf(scalars), ScalarsOf(i)));
  }
  return absl::OkStatus();
}

std::vector<Address> Optimizer::Append(int64_t shards, std::vector<PartialSum> sums,
                                       std::span<const Address> buffers, Program& program) const {
  std::vector<Address> parts;
  if (judge_) {
    parts.push_back(AppendSquares(shards, std::move(sums), buffers, program));
    Branch& judges = program.emplace_back(1)[0];
    for (int64_t i = 0; i < std::ssize(settings_); ++i) {
      Operands operands = {{squares_}, {ScalarsOf(i)}};
      if (rule_.growth_interval != 0) {
        // The next scaler goes into the sum, whose metrics then replace the state's.
        const int64_t scaler = segments_.size() - kLossScalerWords;
        operands.inputs.insert(operands.inputs.end(), {rows_[0].At(scaler), OrderOf(i)});
        operands.outputs.push_back(parts[0] + scaler * 4);
      }
      judges.push_back({judge_.get(), std::move(operands)});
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

void Optimizer::AppendUpdate(std::span<const Address> parts, Program& program,
                             bool contributions) const {
  const FlatLayout sum =
      contributions ? ContributionLayout(segments_) : FlatLayout{segments_.size()};
  Branch& updates = program.emplace_back(1)[0];
  for (const Part& part : parts_) {
    Operands operands = {{ScalarsOf(part.setting)}};
    for (const Address half : parts) operands.inputs.push_back(half + sum.OffsetOf(part.begin));
    for (const FlatBuffer& row : std::span(rows_).first(1 + rule_.moments()))
      operands.outputs.push_back(row.At(part.begin));
    if (part.trust_ratio) operands.inputs[0] = AppendTrust(part, operands, updates);
    const size_t kernel = (contributions ? 2 : 0) + parts.size() - 1;
    Launch update = {part.kernels[kernel].get(), std::move(operands)};
    part.muon_step ? AppendMuon(part, std::move(update), updates)
                   : updates.push_back(std::move(update));
  }
  if (average_) average_->AppendUpdate(updates);
  if (!copy_) return;
  const FlatBuffer& state = rows_[0];
  const int64_t first = state.layout.packed.begin;
  updates.push_back(
      {copy_.get(), {{state.At(first)}, {state.start + state.layout.CopyOffsetOf(first)}}});
}

}  // namespace lockstep::ops
