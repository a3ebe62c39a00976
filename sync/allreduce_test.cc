#include "sync/allreduce.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include <absl/synchronization/notification.h>

#include "base/testing.h"
#include "ops/reference/backend.h"

namespace lockstep::sync {
namespace {

// Rank 0 of two. The other sends back what it is sent, until it is lost in a sum's second round.
class LostInLastRound final : public ops::Collectives {
 public:
  int rank() const override { return 0; }
  int size() const override { return 2; }
  std::string transport() const override { return "mirror"; }
  bool uses_network() const override { return true; }

  absl::Status StartAllToAll(const float* from, std::span<const Range> sent, float* to,
                             std::span<const Range> received) override {
    if (summing && ++rounds_ == 2) {
      lost.Notify();
      return absl::AbortedError("the peer is lost");
    }
    std::copy_n(from + sent[1].begin, std::min(sent[1].size(), received[1].size()),
                to + received[1].begin);
    return absl::OkStatus();
  }
  absl::Status StartBroadcast(std::span<float> /*values*/, int /*root*/) override {
    return absl::OkStatus();
  }
  absl::Status StartSum(std::span<float> /*values*/) override { return absl::InternalError(""); }
  // Only the exchange's own thread sees the first round end, so it is the one to start the last.
  absl::StatusOr<bool> Poll() override {
    return rounds_ != 1 || std::this_thread::get_id() != trainer_;
  }

  std::atomic<bool> summing = false;
  absl::Notification lost;

 private:
  const std::thread::id trainer_ = std::this_thread::get_id();
  int rounds_ = 0;
};

TEST(Allreduce, TakesNoStepIfTheLastRoundFailsInTheBackground) {
  constexpr int64_t kFloats = 256;
  const auto backend = ops::reference::NewBackend();
  const ops::Update update = {.segments = {.parameters = kFloats}};
  const auto memory = Must(backend->Allocate(2 * kFloats * 4));
  const ops::FlatBuffer state = {memory->address(), ops::StateLayout(update)};
  const ops::Address gradient = memory->address() + kFloats * 4;
  const std::vector<float> before = RandomFloats(2 * kFloats, 1);
  Must(backend->Upload(ops::BytesOf(before), memory->address()));
  const ops::Optimizer optimizer = Must(ops::Optimizer::Create(*backend, update, state));

  auto owned = std::make_unique<LostInLastRound>();
  LostInLastRound& group = *owned;
  const auto exchange = NewAllreduce(std::move(owned), SumOrder::kFixed, {});
  Must(exchange->Join({backend.get(), state, update.segments, &optimizer}, 0));
  group.summing = true;
  const std::vector<Range> shard_ranges = {{0, 1}, {1, 2}};
  const Contribution contribution = {0, 0.1, 2, shard_ranges, shard_ranges[0], {&gradient, 1}};
  Must(exchange->Begin(contribution));
  Must(exchange->Offer({0, kFloats}));
  ASSERT_TRUE(group.lost.WaitForNotificationWithTimeout(absl::Minutes(1)));

  EXPECT_THAT(exchange->Finish(), FailsWith("the peer is lost"));
  std::vector<float> after(kFloats);
  Must(state.Read(*backend, 0, after));
  EXPECT_THAT(after, testing::ElementsAreArray(before.data(), kFloats));
}

}  // namespace
}  // namespace lockstep::sync
