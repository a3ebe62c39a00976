#include "data/transforms.h"

#include "job/testing.h"

namespace lockstep::data {
namespace {

using ::testing::ElementsAre;

absl::StatusOr<Image> Transformed(const std::vector<std::string>& settings, Split split,
                                  Image image) {
  ASSIGN_OR_RETURN(const Transforms transforms,
                   Transforms::Create(job::SmallJob(settings).data(), split, image.shape));
  Image spare;
  transforms.Apply(image, spare);
  EXPECT_EQ(image.shape, transforms.output_shape());
  return image;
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
