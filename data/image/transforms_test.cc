#include "data/image/transforms.h"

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

  Image only;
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

TEST(Transforms, MustBringPicturesToOneSize) {
  const auto with = [](const std::string& list) {
    return Transforms::Create(job::SmallJob({"data.transforms=" + list}).data(), Split::kEval,
                              {0, 0, 3});
  };
  EXPECT_THAT(with("[resize: 8, pad: 1]"), FailsWith("the pictures differ in size"));
  EXPECT_EQ(Must(with("[resize: [8, 9], pad: 1, grayscale]")).output_shape(),
            (ImageShape{10, 11, 1}));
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
