#include "data/pipeline/loader.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "data/pipeline/image_collator.h"
#include "job/schema.h"
#include "job/testing.h"

namespace lockstep::data {
namespace {

// Sample i has 4x4 pixels of the value i. Its label is i too, or if `skewed`, 1 for every tenth.
struct Counting : Dataset {
  int64_t size() const override { return 500; }
  ImageShape shape() const override { return {4, 4, 1}; }
  int64_t classes() const override { return skewed ? 2 : size(); }
  int32_t Label(int64_t index) const override {
    return static_cast<int32_t>(skewed ? int64_t{index % 10 == 0} : index);
  }
  std::string label_source() const override { return "counting"; }
  absl::Status Hash(FileHasher& /*files*/, Sha256& /*hash*/) override { return absl::OkStatus(); }
  absl::Status Read(int64_t index, Image& image) const override {
    image = {shape(), std::vector<float>(16, static_cast<float>(index))};
    return corrupt.contains(index) ? absl::DataLossError("is corrupt") : absl::OkStatus();
  }

  std::set<int64_t> corrupt;
  bool skewed = false;
};

struct Slow : Counting {
  absl::Status Read(int64_t index, Image& image) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(4));
    return Counting::Read(index, image);
  }
};

TEST(Loader, AddsThreadsWhileItIsWaitedForAndKeepsTheOrder) {
  const Slow dataset;
  const Transforms none = Must(Transforms::Create({}, Split::kTrain, dataset.shape()));
  const auto collator = Must(ImageCollator::Create(job::SmallJob({"data.shuffle=false"}),
                                                   Split::kTrain, dataset, none, 500));
  const auto requests = [next = int64_t{0}]() mutable {
    return ShardRequest{.places = Piece(500, 1, next++ % 500)};
  };
  Loader loader(*collator, requests, {.largest_shard = 1, .most_threads = 3});
  EXPECT_EQ(loader.threads(), 1);
  const int64_t labels = collator->LargestLayout(1).OffsetOf(job::kLabelsField);
  for (int32_t index = 0; index < 250; ++index) {
    int32_t label = 0;
    std::memcpy(&label, &Must(loader.Next())[labels], sizeof label);
    ASSERT_EQ(label, index);
  }
  EXPECT_EQ(loader.threads(), 3);
}

struct Seen {
  std::vector<int32_t> labels;
  std::vector<double> mean_pixels;
  std::vector<std::vector<float>> targets;
  std::set<int64_t> skipped;
};

// The epoch is one batch.
absl::StatusOr<Seen> Epoch(const Counting& dataset, const std::vector<std::string>& settings,
                           int64_t shard_size = 7, int threads = 2, uint32_t epoch = 0) {
  const Transforms none = Must(Transforms::Create({}, Split::kTrain, dataset.shape()));
  ASSIGN_OR_RETURN(const auto collator,
                   ImageCollator::Create(job::SmallJob(settings), Split::kTrain, dataset, none,
                                         dataset.classes()));
  const int64_t shards = CeilDiv(dataset.size(), shard_size);
  const auto requests = [&, next = int64_t{0}]() mutable -> std::optional<ShardRequest> {
    if (next == shards) return std::nullopt;
    const Range places = Piece(dataset.size(), shard_size, next++);
    return ShardRequest{{3, 0, static_cast<uint32_t>(places.begin), 500}, places, epoch};
  };
  Loader loader(*collator, requests, {shard_size, threads});
  Seen seen;
  for (int64_t shard = 0; shard < shards; ++shard) {
    ASSIGN_OR_RETURN(const std::span<const std::byte> microbatch, loader.Next());
    const ops::MicrobatchLayout layout =
        collator->LargestLayout(Piece(dataset.size(), shard_size, shard).size());
    const auto* floats = reinterpret_cast<const float*>(microbatch.data());
    for (int64_t i = 0; i < layout.shape.samples; ++i) {
      std::memcpy(&seen.labels.emplace_back(),
                  &microbatch[layout.OffsetOf(job::kLabelsField) + 4 * i], 4);
      const float* pixels = floats + layout.OffsetOf(job::kImagesField) / 4 + 16 * i;
      seen.mean_pixels.push_back(std::accumulate(pixels, pixels + 16, 0.0) / 16);
      if (layout.fields.size() <= job::kTargetsField) continue;
      const int64_t width = layout.ElementsOf(job::kTargetsField);
      const float* targets = floats + layout.OffsetOf(job::kTargetsField) / 4 + width * i;
      seen.targets.emplace_back(targets, targets + width);
    }
  }
  seen.skipped = collator->skipped();
  return seen;
}

TEST(Loader, GivesEachSampleOnceInAnOrderThatOnlyTheEpochChanges) {
  std::vector<int32_t> in_order(500);
  std::iota(in_order.begin(), in_order.end(), 0);
  EXPECT_EQ(Must(Epoch({}, {"data.shuffle=false"})).labels, in_order);

  const Seen first = Must(Epoch({}, {}, 3, 1));
  EXPECT_TRUE(std::ranges::equal(first.labels, first.mean_pixels));
  EXPECT_TRUE(std::ranges::is_permutation(first.labels, in_order));
  EXPECT_NE(first.labels, in_order);
  EXPECT_EQ(Must(Epoch({}, {}, 7, 4)).labels, first.labels);
  EXPECT_NE(Must(Epoch({}, {}, 3, 1, 1)).labels, first.labels);
}

TEST(Loader, NamesACorruptSampleOrTakesTheNext) {
  Counting dataset;
  dataset.corrupt = {10, 11, 499};
  EXPECT_THAT(Epoch(dataset, {"data.shuffle=false"}),
              FailsWith("sample 10: is corrupt; remove it"));
  const Seen seen = Must(Epoch(dataset, {"data.shuffle=false", "data.skip_corrupt=true"}));
  EXPECT_THAT((std::vector{seen.labels[10], seen.labels[11], seen.labels[499]}),
              testing::ElementsAre(12, 12, 0));
  EXPECT_EQ(seen.skipped, dataset.corrupt);
}

TEST(Loader, MixesTargetsAsItMixesImagesAndOnlyWithinAShard) {
  for (const char* setting : {"data.mixup=0.4", "data.cutmix=1"}) {
    const Seen seen = Must(Epoch({}, {setting, "data.shuffle=false"}));
    int mixed = 0;
    for (size_t i = 0; i < seen.targets.size(); ++i) {
      double mean = 0;
      for (size_t c = 0; c < 500; ++c) {
        mean += static_cast<double>(c) * seen.targets[i][c];
        if (c / 7 != i / 7) {
          ASSERT_EQ(seen.targets[i][c], 0);
        }
      }
      EXPECT_NEAR(mean, seen.mean_pixels[i], 1e-3);
      mixed += static_cast<int>(seen.targets[i][i] < 0.99);
    }
    EXPECT_GT(mixed, 100) << setting;
  }
}

TEST(Loader, BalancesClassesBySamplingOrByWeight) {
  Counting dataset;
  dataset.skewed = true;
  EXPECT_NEAR(std::ranges::count(Must(Epoch(dataset, {"data.balanced=true"})).labels, 1), 250, 40);
  std::vector<double> totals(2);
  for (const auto& targets : Must(Epoch(dataset, {"loss.balanced=true"})).targets) {
    for (const int c : {0, 1}) totals[c] += targets[c];
  }
  EXPECT_THAT(totals, testing::Each(testing::DoubleNear(250, 1e-3)));
  EXPECT_THAT(Epoch(dataset, {"loss.class_weights=[1, 2, 3]"}), FailsWith("has 3 numbers"));
}

}  // namespace
}  // namespace lockstep::data
