#include "data/loader.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/testing.h"

namespace lockstep::data {
namespace {

// Sample i has the label i, and one pixel of that value. Sample `unreadable` fails.
struct Counting : Dataset {
  int64_t size() const override { return 500; }
  ImageShape shape() const override { return {1, 1, 1}; }
  int64_t classes() const override { return size(); }
  int32_t Label(int64_t index) const override { return static_cast<int32_t>(index); }
  std::string label_source() const override { return "counting"; }
  absl::Status Read(int64_t index, Image& image) const override {
    image = {shape(), {static_cast<float>(index)}};
    return index == unreadable ? BadInput("unreadable") : absl::OkStatus();
  }

  int64_t unreadable = -1;
};

absl::StatusOr<std::vector<int32_t>> Epoch(const Counting& dataset, int64_t shard_size, int threads,
                                           std::optional<uint32_t> epoch) {
  const Transforms none = Must(Transforms::Create({}, Split::kTrain, dataset.shape()));
  const int64_t shards = CeilDiv(dataset.size(), shard_size);
  const auto requests = [&, next = int64_t{0}]() mutable -> std::optional<ShardRequest> {
    if (next == shards) return std::nullopt;
    return ShardRequest{{.seed = 3}, Piece(dataset.size(), shard_size, next++), epoch};
  };
  Loader loader(dataset, none, requests, {shard_size, threads});
  std::vector<int32_t> labels;
  for (int64_t shard = 0; shard < shards; ++shard) {
    ASSIGN_OR_RETURN(const std::span<const std::byte> packet, loader.Next());
    const ops::PacketLayout layout = {Piece(dataset.size(), shard_size, shard).size(), 1};
    for (int64_t i = 0; i < layout.samples; ++i) {
      float pixel = 0;
      std::memcpy(&pixel, &packet[layout.images_offset() + 4 * i], 4);
      std::memcpy(&labels.emplace_back(), &packet[ops::PacketLayout::kLabelsOffset + 4 * i], 4);
      EXPECT_EQ(pixel, labels.back());
    }
  }
  return labels;
}

TEST(Loader, GivesEachSampleOnceInAnOrderThatOnlyTheEpochChanges) {
  std::vector<int32_t> in_order(500);
  std::iota(in_order.begin(), in_order.end(), 0);
  EXPECT_EQ(Must(Epoch({}, 3, 2, std::nullopt)), in_order);

  const std::vector<int32_t> first = Must(Epoch({}, 3, 1, 0));
  EXPECT_TRUE(std::ranges::is_permutation(first, in_order));
  EXPECT_NE(first, in_order);
  EXPECT_EQ(Must(Epoch({}, 7, 4, 0)), first);
  EXPECT_NE(Must(Epoch({}, 3, 1, 1)), first);
}

TEST(Loader, PassesOnAFailureAndStopsEarly) {
  Counting dataset;
  dataset.unreadable = 10;
  EXPECT_THAT(Epoch(dataset, 2, 3, std::nullopt), FailsWith("unreadable"));
}

}  // namespace
}  // namespace lockstep::data
