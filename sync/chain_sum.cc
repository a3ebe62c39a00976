#include "sync/chain_sum.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "ops/optim/flat_norm.h"

namespace lockstep::sync {

absl::StatusOr<std::unique_ptr<ChainSum>> ChainSum::Create(const Replica& replica,
                                                           ops::Partition partition, int rank,
                                                           BlockTransfer& transfer) {
  std::unique_ptr<ChainSum> sum(new ChainSum(replica, std::move(partition), rank, transfer));
  const int64_t others = replica.segments.size() - replica.segments.parameters;
  ASSIGN_OR_RETURN(sum->total_, replica.backend->Allocate(4 * (sum->rest() + others)));
  const ops::Address total = sum->total();
  const auto gather = [&](int owner, ops::Address start, Range floats) {
    sum->results_.push_back(
        {owner, start + 4 * floats.begin, start + 4 * floats.begin, floats.size()});
  };
  gather(0, total, {sum->rest(), sum->rest() + others});
  for (const auto& [floats, owner, local] : sum->partition_.blocks()) {
    sum->is_sliced() ? gather(owner, replica.optimizer->squares(),
                              {floats.begin / ops::kNormBlock, floats.end / ops::kNormBlock})
                     : gather(owner, total, floats);
  }
  if (!sum->is_sliced()) return sum;
  ops::Program program;
  replica.optimizer->AppendSquares(1, {{{0, 1}, 0}}, {&total, 1}, program);
  if (program.empty()) return sum;
  ASSIGN_OR_RETURN(sum->square_, replica.backend->Record(std::move(program)));
  return sum;
}

absl::Status ChainSum::Add(std::span<const GradientPart> parts, Range shards) {
  runs_.clear();
  const int64_t parameters = replica_.segments.parameters;
  for (const auto [floats, values] : parts) {
    // Only the sender's and the owner's addresses are used.
    const ops::Address source = rank_ < shards.size() ? values : total();
    if (floats.begin >= parameters)
      runs_.push_back(
          {0, source, total() + 4 * (rest() + floats.begin - parameters), floats.size()});
    for (const auto& [part, owner, local] : partition_.Cut(floats)) {
      runs_.push_back({owner, source + 4 * (part.begin - floats.begin),
                       total() + 4 * (is_sliced() ? local : part.begin), part.size()});
    }
  }
  return transfer_.ReduceScatter(runs_, static_cast<int>(shards.size()), shards.begin == 0);
}

absl::Status ChainSum::Finish() {
  RETURN_IF_ERROR(square_ ? square_->ReplayOrTrace() : absl::OkStatus());
  return transfer_.AllGather(results_);
}

absl::StatusOr<double> ChainSum::Norm() const {
  const int64_t parameters = replica_.segments.parameters;
  if (!is_sliced()) return ops::NormOf(*replica_.backend, {ops::FlatBuffer{total()}}, parameters);
  std::vector<float> squares(parameters / ops::kNormBlock);
  RETURN_IF_ERROR(
      replica_.backend->Download(replica_.optimizer->squares(), ops::WritableBytesOf(squares)));
  return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
}

}  // namespace lockstep::sync
