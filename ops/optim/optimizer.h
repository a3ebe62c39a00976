#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/core/backend.h"
#include "ops/optim/flat_buffer.h"
#include "ops/optim/moving_average.h"
#include "ops/optim/orthogonaliser.h"
#include "ops/optim/partition.h"
#include "ops/optim/sum_tree.h"

namespace lockstep::ops {

// For an operator that needs no workspace.
absl::StatusOr<std::unique_ptr<Kernel>> CompileWithoutWorkspace(
    Backend& backend, const Op& op, Types inputs, Activity activity = Activity::kUpdate);

// Writes the stages that add partial sums in the tree's order.
class TreeAdder {
 public:
  // Each partial sum has `floats` numbers.
  static absl::StatusOr<TreeAdder> Create(Backend& backend, int64_t floats);

  // Appends stages to `program` that merge siblings in `sums` until none are left, or until
  // `stop_at` sums are.
  void Append(int64_t shards, std::vector<PartialSum>& sums, std::span<const Address> buffers,
              size_t stop_at, Program& program) const;

 private:
  explicit TreeAdder(std::unique_ptr<Kernel> add) : add_(std::move(add)) {}

  std::unique_ptr<Kernel> add_;
};

// Adds contributions whose parameters are packed to an fp32 sum, one after another.
class Accumulator {
 public:
  static absl::StatusOr<Accumulator> Create(Backend& backend, const StateSegments& segments);

  // The `first` contribution replaces what the sum held.
  void Append(Address contribution, Address sum, bool first, Branch& branch) const;

 private:
  struct Section {
    int64_t begin;
    std::unique_ptr<Kernel> start;
    std::unique_ptr<Kernel> add;
  };

  FlatLayout layout_;
  std::vector<Section> sections_;
};

// Neighbouring weights with one learning rate and one decay. It starts where the one before ends.
struct ParameterRun {
  int64_t end;
  // Multiplies the step's learning rate.
  double rate_factor;
  double weight_decay;
  // Unless it is 0 by 0, the run is one matrix that Muon orthogonalises.
  Orthogonaliser::Size matrix = {};
};

// The blocks of which one worker keeps the moments, and updates the weights.
struct OptimizerSlice {
  Partition partition;
  int owner;
  // Its sum has only those blocks, side by side, and then all that follows the parameters. They
  // must start on multiples of kNormBlock.
  bool has_sliced_sum;
};

// Owns the moments for a state, or for a slice of one, and writes the stages that end a step.
// Trainers and parameter servers both use it, which is why they agree to the bit.
class Optimizer {
 public:
  // Runs, if there are any, cover the parameters, and end on multiples of kAlignment bytes.
  static absl::StatusOr<Optimizer> Create(Backend& backend, const Update& update,
                                          const FlatBuffer& state,
                                          std::span<const ParameterRun> runs = {},
                                          std::optional<MovingAverage::Settings> averaging = {},
                                          std::optional<OptimizerSlice> slice = {});

  // Each has a number for every parameter, or for those of the slice. Any moving average of the
  // weights is the last, and is always whole.
  std::span<const FlatBuffer> moments() const { return std::span(buffers_).subspan(1); }
  int64_t moment_bytes() const;
  // By the place of the parameters in the state. Both skip those of other slices.
  absl::Status ReadMoment(size_t moment, int64_t begin, std::span<float> to) const;
  absl::Status WriteMoment(size_t moment, int64_t begin, std::span<const float> from) const;
  // May be null.
  const OptimizerSlice* slice() const { return slice_ ? &*slice_ : nullptr; }
  const UpdateRule& rule() const { return rule_; }
  // May be null.
  const MovingAverage* average() const { return average_.get(); }

  // Sets the numbers for the next run of those stages, which follows `steps` earlier ones.
  absl::Status Prepare(double learning_rate, int64_t steps) const;

  // Appends stages that finish the sum, clip it and update the state. `sums` must cover every
  // shard. Returns where they leave the sum, in one part or two.
  std::vector<Address> Append(int64_t shards, std::vector<PartialSum> sums,
                              std::span<const Address> buffers, Program& program) const;

  // The gradient's norm spans all slices, so a slice whose rule needs it steps in two phases. This
  // is the first: it finishes the sum, fills squares(), and returns the sum's address. On a server,
  // the second is PrepareAfter and then AppendUpdate. `updates` does not count skipped steps.
  Address AppendSquares(int64_t shards, std::vector<PartialSum> sums,
                        std::span<const Address> buffers, Program& program) const;
  absl::Status PrepareAfter(const GradientScaling& scaling, double learning_rate, int64_t updates,
                            int64_t steps) const;
  // The parts are fp32 unless they are `contributions`.
  void AppendUpdate(std::span<const Address> parts, Program& program,
                    bool contributions = false) const;
  // The second phase on a worker, once squares() has those of the other slices too.
  void AppendAfterSquares(Address sum, Program& program) const;
  Address squares() const { return squares_; }
  // With a slice, this is left until the other slices' weights have arrived.
  void AppendAverage(Program& program) const;

 private:
  // One launch of the update.
  struct Part {
    int64_t begin;
    // The same in the moments.
    int64_t local;
    // Which of groups_.
    int64_t group;
    // For a sum that comes in one part, and in two; then the same for contributions.
    std::vector<std::unique_ptr<Kernel>> kernels;
    // Only for LAMB, whose runs are its tensors.
    std::vector<std::unique_ptr<Kernel>> trust_squares;
    std::unique_ptr<Kernel> trust_ratio;
    // Only for one of Muon's matrices.
    Orthogonaliser::Size matrix;
    std::unique_ptr<Kernel> muon_step;
  };

  Optimizer(Backend& backend, const Update& update, TreeAdder adder)
      : backend_(&backend),
        rule_(update.rule),
        segments_(update.segments),
        adder_(std::move(adder)) {}

  // Those of `floats` that this optimizer updates.
  std::vector<Partition::Block> Owned(Range floats) const;
  // The same for one moment. Of a moving average, that is all of them.
  std::vector<Partition::Block> StoredBlocks(size_t moment, Range floats) const;
  int64_t IndexInSum(int64_t index) const;
  absl::Status AddParts(Range floats, const ParameterRun& run);
  absl::Status AddPart(Range floats, int64_t local, const ParameterRun& run);
  absl::Status CompileTrust(int64_t parameters, Part& part) const;
  // Returns where the launches leave the part's own scalars.
  Address AppendTrust(const Part& part, const Operands& update, Branch& branch) const;
  void AppendMuon(const Part& part, Launch momentum, Branch& branch) const;
  absl::Status CompileNorm();
  Address ScalarsOf(int64_t group) const { return memory_->address() + group * kAlignment; }
  Address HyperparametersOf(int64_t group) const { return ScalarsOf(group) + kAlignment / 2; }

  Backend* backend_;
  UpdateRule rule_;
  StateSegments segments_;
  std::optional<OptimizerSlice> slice_;
  TreeAdder adder_;
  // The scalars, each kind of moment, and the squares.
  std::unique_ptr<Buffer> memory_;
  // The state, and then the moments.
  std::vector<FlatBuffer> buffers_;
  Address squares_;
  // LAMB's scalars for the current tensor, and then its squares.
  std::unique_ptr<Buffer> trust_;
  std::optional<Orthogonaliser> orthogonaliser_;
  // The distinct pairs of learning-rate factor and weight decay. Each has scalars of its own.
  std::vector<std::pair<double, double>> groups_;
  std::vector<Part> parts_;
  // For each run of the sum that needs its squares.
  std::vector<std::pair<Partition::Block, std::unique_ptr<Kernel>>> square_;
  // Null unless the rule needs the norm, and there are parameters.
  std::unique_ptr<Kernel> scaling_kernel_;
  // Null unless the state has a copy of its packed parameters.
  std::unique_ptr<Kernel> copy_;
  std::unique_ptr<MovingAverage> average_;
};

}  // namespace lockstep::ops
