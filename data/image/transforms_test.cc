#include "data/image/transforms.h"

#include <numeric>
#include <optional>
#include <set>

#include "job/testing.h"

namespace lockstep::data {
namespace {

using ::testing::ElementsAre;

struct OneImage : Dataset {
  explicit OneImage(Image image) : only(std::move(image)) {}
  int64_t size() const override { return 1; }
  ImageShape shape() const override { return only.shape; }
  int64_t classes() const override { return 1; }
  int32_t Label(int64_t /*index*/) const override { return 0; }
  std::string label_source() const override { return ""; }
  absl::Status Hash(FileHasher& /*files*/, Sha256& /*hash*/) override { return absl::OkStatus(); }
  absl::Status Read(int64_t /*index*/, Image& image) const override {
    image = only;
    return absl::OkStatus();
  }
  bool has_masks() const override { return mask.has_value(); }
  absl::Status ReadMask(int64_t /*index*/, Image& to) const override {
    to = mask.value_or(Image());
    return absl::OkStatus();
  }

  Image only;
  std::optional<Image> mask;
};

absl::StatusOr<Image> Transformed(const std::vector<std::string>& settings, Split split,
                                  const Image& image) {
  ASSIGN_OR_RETURN(const Transforms transforms,
                   Transforms::Create(job::SmallJob(settings).data(), split, image.shape));
  Scratch scratch;
  RETURN_IF_ERROR(transforms.Load(OneImage(image), 0, {}, 0, scratch));
  return scratch.image;
}

TEST(Transforms, NormalizeEachChannel) {
  const Image image = {{1, 2, 2}, {1, 2, 3, 4}};
  const std::string two = "data.transforms=[normalize: {mean: [1, 2], std: 2}]";
  EXPECT_THAT(Must(Transformed({two}, Split::kTrain, image)).pixels, ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(
      Transformed({two}, Split::kTrain, {{1, 1, 1}, {0}}),
      FailsWith("data.transforms.0: normalize has 2 numbers, but the images have 1 channel"));
}

TEST(Transforms, PadInTorchvisionsOrderOfSides) {
  const Image dot = {{1, 1, 1}, {5}};
  const auto pad = [&](const std::string& spec) {
    return Must(Transformed({"data.transforms=[pad: " + spec + "]"}, Split::kEval, dot));
  };
  EXPECT_THAT(pad("1").pixels, ElementsAre(0, 0, 0, 0, 5, 0, 0, 0, 0));
  EXPECT_EQ(pad("[2, 0]").shape, (ImageShape{1, 5, 1}));
  EXPECT_THAT(pad("{padding: [1, 0, 0, 1], fill: 9}").pixels, ElementsAre(9, 5, 9, 9));
}

TEST(Transforms, EraseAfterNormalizing) {
  const Image erased = Must(Transformed({"data.train_transforms=[random_erasing: 1]",
                                         "data.transforms=[normalize: {mean: 1, std: 1}]"},
                                        Split::kTrain, {{9, 9, 1}, std::vector<float>(81, 3)}));
  EXPECT_EQ(std::set(erased.pixels.begin(), erased.pixels.end()), (std::set{0.F, 2.F}));
}

TEST(Transforms, MustBringImagesToOneSize) {
  const auto with = [](const std::string& list) {
    return Transforms::Create(job::SmallJob({"data.transforms=" + list}).data(), Split::kEval,
                              {0, 0, 3});
  };
  EXPECT_THAT(with("[resize: 8, pad: 1]"), FailsWith("the images differ in size"));
  EXPECT_EQ(Must(with("[resize: [8, 9], pad: 1, grayscale]")).output_shape(),
            (ImageShape{10, 11, 1}));
}

// Its pixels, and those of its mask, are numbered from 0.
OneImage Numbered(int64_t height, int64_t width) {
  Image image = {{height, width, 1}, std::vector<float>(height * width)};
  std::iota(image.pixels.begin(), image.pixels.end(), 0.F);
  OneImage dataset(image);
  dataset.mask = image;
  return dataset;
}

Scratch Loaded(const OneImage& dataset, const std::string& list, int64_t within = 0) {
  const Transforms transforms = Must(Transforms::Create(
      job::SmallJob({"data.transforms=" + list}).data(), Split::kTrain, dataset.shape()));
  Scratch scratch;
  EXPECT_TRUE(transforms.Load(dataset, 0, {}, within, scratch).ok());
  return scratch;
}

TEST(Transforms, MoveAMaskWithItsImage) {
  for (int64_t within = 0; within < 20; ++within) {
    const Scratch got =
        Loaded(Numbered(9, 12),
               "[pad: {padding: 1, fill: -1}, random_horizontal_flip, "
               "random_crop: {size: 10, padding: 2, fill: -1}, random_vertical_flip, "
               "random_rotation: {degrees: 90, fill: -1}, center_crop: 8]",
               within);
    EXPECT_EQ(got.mask.pixels, got.image.pixels);
  }
}

TEST(Transforms, ResizeAMaskByItsPixelsCentres) {
  EXPECT_THAT(Loaded(Numbered(1, 7), "[resize: [1, 3]]").mask.pixels, ElementsAre(1, 3, 5));
  EXPECT_THAT(Loaded(Numbered(3, 1), "[resize: [5, 1]]").mask.pixels, ElementsAre(0, 0, 1, 2, 2));
}

TEST(Transforms, RefuseAMaskOfAnotherSize) {
  OneImage dataset({{1, 2, 1}, {1, 2}});
  dataset.mask = {{2, 1, 1}, {0, 1}};
  Scratch scratch;
  EXPECT_THAT(
      Must(Transforms::Create({}, Split::kTrain, dataset.shape())).Load(dataset, 0, {}, 0, scratch),
      FailsWith("is 2 pixels wide and 1 high, but its mask is 1 wide and 2 high"));
}

TEST(Transforms, RefuseAugmentationThatCannotWork) {
  const auto with = [](const std::string& list, int64_t channels = 3) {
    return Transforms::Create(job::SmallJob({"data.transforms=" + list}).data(), Split::kTrain,
                              {8, 8, channels});
  };
  EXPECT_THAT(with("[rand_augment: 31]"), FailsWith("must be below num_magnitude_bins, 31"));
  EXPECT_THAT(with("[trivial_augment]", 4), FailsWith("needs 1 or 3 channels"));
  EXPECT_THAT(with("[normalize: {mean: 1, std: 1}, rand_augment]"),
              FailsWith("data.transforms.1: needs pixels from 0 to 1"));
  EXPECT_THAT(with("[random_rotation: -5]"), FailsWith("cannot be negative"));
  EXPECT_THAT(with("[random_rotation: [5, -5]]"), FailsWith("smaller number first"));
}

TEST(Transforms, RotateAnyNumberOfChannels) {
  const Image square = {{2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}};
  EXPECT_THAT(
      Must(Transformed({"data.transforms=[random_rotation: [90, 90]]"}, Split::kTrain, square))
          .pixels,
      ElementsAre(3, 4, 7, 8, 1, 2, 5, 6));
}

TEST(Transforms, RefuseHugeImages) {
  EXPECT_THAT(Transforms::Create({}, Split::kTrain, {16384, 16384, 3}),
              FailsWith("over the limit"));
}

TEST(Transforms, OfASplitRunFirstAndOnlyThere) {
  const std::vector<std::string> settings = {"data.transforms=[normalize: {mean: 1, std: 1}]",
                                             "data.train_transforms=[pad: [1, 0]]"};
  const Image dot = {{1, 1, 1}, {5}};
  EXPECT_THAT(Must(Transformed(settings, Split::kTrain, dot)).pixels, ElementsAre(-1, 4, -1));
  EXPECT_THAT(Must(Transformed(settings, Split::kEval, dot)).pixels, ElementsAre(4));
}

}  // namespace
}  // namespace lockstep::data
