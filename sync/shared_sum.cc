#include "sync/shared_sum.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <utility>

#include "ops/defs/elementwise.h"
#include "telemetry/trace_part.h"

namespace lockstep::sync {
namespace {

// A worker ends a step with at most two sums for each level of the tree.
constexpr int kMaxSubtrees = 64;

}  // namespace

// Only its owner writes it.
struct SharedSum::Header {
  std::atomic<uint64_t> barriers;
  // Of the step in hand.
  alignas(128) int64_t sums;
  std::array<int64_t, kMaxSubtrees> numbers;
};

SharedSum::SharedSum(int rank, const Replica& replica, std::stop_token stop)
    : rank_(rank),
      backend_(*replica.backend),
      floats_(replica.segments.size()),
      sum_bytes_(RoundUp(4 * floats_, 4096)),
      stop_(std::move(stop)) {}

absl::StatusOr<std::unique_ptr<SharedSum>> SharedSum::Join(ControlChannel& channel, int rank,
                                                           int size, const Replica& replica,
                                                           std::stop_token stop) {
  std::unique_ptr<SharedSum> sum(new SharedSum(rank, replica, std::move(stop)));
  // FP8 travels packed, and fp16's update writes the next loss scale into the total.
  const bool suits = replica.backend->reads_host_memory() && replica.segments.packed == 0 &&
                     replica.optimizer->rule().growth_interval == 0;
  const int64_t places = 1 + replica.backend->parallel_branches() + kMaxSubtrees;
  absl::StatusOr<std::unique_ptr<SharedMemory>> own =
      suits ? SharedMemory::Create(kHeaderBytes + places * sum->sum_bytes_)
            : absl::UnimplementedError("");
  const SharedMemory::Handle handle = own.ok() ? (*own)->handle() : SharedMemory::Handle();
  const std::array mine = {static_cast<double>(handle.process),
                           static_cast<double>(handle.descriptor),
                           static_cast<double>(handle.token)};
  ASSIGN_OR_RETURN(const std::vector<double> all, channel.Gather(mine, std::ssize(mine) * size));
  for (const double* theirs = all.data(); std::ssize(sum->memories_) < size;
       theirs += mine.size()) {
    absl::StatusOr<std::unique_ptr<SharedMemory>> memory =
        std::ssize(sum->memories_) == rank
            ? std::exchange(own, nullptr)
            : SharedMemory::Open({static_cast<int64_t>(theirs[0]), static_cast<int64_t>(theirs[1]),
                                  static_cast<int64_t>(theirs[2])});
    if (!memory.ok()) break;
    sum->memories_.push_back(*std::move(memory));
  }
  ASSIGN_OR_RETURN(const std::vector<double> mapped,
                   channel.Gather({{static_cast<double>(sum->memories_.size())}}, size));
  if (std::ranges::min(mapped) < size) return nullptr;

  // In whole pages, so that each lies near the worker that writes it.
  const Range pages = EvenPart(sum->sum_bytes_ / 4096, size, rank);
  sum->slice_ = Overlap({1024 * pages.begin, 1024 * pages.end}, {0, sum->floats_});
  if (sum->slice_.size() == 0) return sum;
  const ops::TensorType slice = {{sum->slice_.size()}};
  ASSIGN_OR_RETURN(sum->add_,
                   ops::CompileWithoutWorkspace(sum->backend_, ops::Add{}, {slice, slice},
                                                Activity::kCommunication));
  ASSIGN_OR_RETURN(sum->copy_,
                   ops::CompileWithoutWorkspace(sum->backend_, ops::Cast{ops::DType::kF32}, {slice},
                                                Activity::kCommunication));
  return sum;
}

absl::Status SharedSum::Barrier() {
  const Stopwatch wait({Activity::kCommunication, "wait for the sum"}, &traffic_.waited);
  HeaderOf(rank_).barriers.store(++barriers_, std::memory_order_release);
  const Instant start = Now();
  for (int rank = 0; rank < std::ssize(memories_); ++rank) {
    while (HeaderOf(rank).barriers.load(std::memory_order_acquire) < barriers_) {
      if (stop_.stop_requested()) return absl::AbortedError("the generation is over");
      const Duration waited = Now() - start;
      if (waited > ops::kLongestWait)
        return absl::AbortedError(absl::StrCat("worker ", rank, " has not answered for hours"));
      // The worker that is waited for may need this very core.
      waited < std::chrono::milliseconds(20) ? std::this_thread::yield()
                                             : std::this_thread::sleep_for(std::min<Duration>(
                                                   waited / 400, std::chrono::milliseconds(1)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ops::Recording>> SharedSum::Record(
    const Contribution& contribution) {
  std::vector<ops::PartialSum> sums;
  std::vector<ops::Address> parts;
  for (int rank = 0; rank < std::ssize(memories_); ++rank) {
    const int64_t* number = HeaderOf(rank).numbers.data();
    for (const Range node : ops::Subtrees(contribution.leaves, contribution.shard_ranges[rank])) {
      sums.push_back({node, static_cast<int>(parts.size())});
      parts.push_back(PlaceOf(rank, *number++) + 4 * slice_.begin);
    }
  }
  const ops::Address result = total() + 4 * slice_.begin;
  ops::Branch branch;
  if (sums.size() == 1) branch.push_back({copy_.get(), {{parts[0]}, {result}}});
  while (sums.size() > 1) {
    for (const auto [into, from] : ops::MergeSiblings(contribution.leaves, sums)) {
      branch.push_back(
          {add_.get(), {{parts[into], parts[from]}, {sums.size() == 1 ? result : parts[into]}}});
    }
  }
  return backend_.Record({{std::move(branch)}});
}

absl::Status SharedSum::Add(const Contribution& contribution) {
  Header& own = HeaderOf(rank_);
  own.sums = 0;
  for (const ops::Address sum : contribution.sums)
    own.numbers.at(own.sums++) = (sum.As<char>() - PlaceOf(0).As<char>()) / sum_bytes_;
  const auto size = std::ssize(memories_);
  // One arrow to the next rank stands for those to all.
  const auto arrow_from = [&](int64_t rank) {
    return ArrowId(telemetry::Arrow::kCollective, contribution.step, rank % size, 0);
  };
  const int64_t given = 4 * (own.sums * (floats_ - slice_.size()) + (size - 1) * slice_.size());
  const Stopwatch transfer(Span{.activity = Activity::kTransfer,
                                .name = "shared sum",
                                .track = "link",
                                .step = contribution.step,
                                .amount = given,
                                .sends = arrow_from(rank_),
                                .receives = arrow_from(rank_ + size - 1)});
  RETURN_IF_ERROR(Barrier());

  key_.clear();
  int64_t others = -own.sums;
  for (int rank = 0; rank < size; ++rank) {
    const Header& header = HeaderOf(rank);
    key_.push_back(contribution.shard_ranges[rank].end);
    key_.insert(key_.end(), header.numbers.begin(), header.numbers.begin() + header.sums);
    others += header.sums;
  }
  if (slice_.size() > 0) {
    std::unique_ptr<ops::Recording>& recording = recordings_[key_];
    if (!recording) {
      ASSIGN_OR_RETURN(recording, Record(contribution));
    }
    RETURN_IF_ERROR(recording->ReplayOrTrace());
  }
  traffic_.sent_bytes += given;
  traffic_.received_bytes += 4 * (others * slice_.size() + floats_ - slice_.size());
  return Barrier();
}

}  // namespace lockstep::sync
