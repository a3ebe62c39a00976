#include "model/weights.h"

#include <algorithm>
#include <cmath>

#include "job/testing.h"
#include "model/safetensors.h"
#include "model/tasks/tasks.h"
#include "model/testing.h"

namespace lockstep::model {
namespace {

Program WithLayers(const std::string& layers) {
  return Must(ProgramFor(job::SmallJob({"model.layers=" + layers}), {6, 6, 2}, 4));
}

Program Mixed() {
  return WithLayers(
      "[conv2d: {out_channels: 50, kernel_size: 3}, flatten, batch_norm, linear: 40]");
}

TEST(Weights, StartUniformWithinOneOverTheRootOfTheFanIn) {
  const std::string file = Must(FileOf(Mixed(), InitialState(Mixed(), 1)));
  const StoredTensors stored = Must(ParseSafetensors(file));
  for (const auto& [name, fan_in] :
       {std::pair{"0.weight", 18}, {"0.bias", 18}, {"3.weight", 800}}) {
    const auto [low, high] = std::ranges::minmax(Must(ToFloats(stored.at(name))));
    EXPECT_THAT(high * std::sqrt(fan_in), testing::AllOf(testing::Gt(0.85), testing::Le(1)))
        << name;
    EXPECT_THAT(low * std::sqrt(fan_in), testing::AllOf(testing::Lt(-0.85), testing::Ge(-1)))
        << name;
  }
  EXPECT_THAT(Must(ToFloats(stored.at("2.weight"))), testing::Each(1));
  EXPECT_THAT(Must(ToFloats(stored.at("2.running_mean"))), testing::Each(0));
  EXPECT_NE(InitialState(Mixed(), 1), InitialState(Mixed(), 2));
}

TEST(Weights, SurviveExportAndImport) {
  const Program model = Mixed();
  const BatchCounts counts = {{"2.num_batches_tracked", 7}};
  const std::string file = Must(FileOf(model, InitialState(model, 1), counts));
  std::vector<float> back(model.saved_floats());
  EXPECT_EQ(Must(StartingWeights(model, 0, Must(ParseSafetensors(file))).LoadAll(WriterOf(back))),
            counts);
  EXPECT_EQ(back, InitialState(model, 1));
}

TEST(Weights, ArePermutedAPieceAtATimeAsTheyWouldBeWhole) {
  const Program model = WithLayers("[flatten, linear: 9001, linear: 4]");
  const StateTensor& weight = model.tensors()[0];
  ASSERT_GT(weight.Pieces().size(), 2);
  ASSERT_EQ(weight.order.Period(), 72);
  const std::vector<float> state = InitialState(model, 1);
  std::vector<float> whole(ops::Elements(weight.shape));
  weight.order.ForEach([&](int64_t stored, int64_t index) { whole[index] = state[stored]; });
  EXPECT_TRUE(Must(ToTorch(weight, ReaderOf(state))) == whole);
  EXPECT_TRUE(Must(StateIn(model, Must(FileOf(model, state)))) == state);
}

TEST(Weights, NameWhatDoesNotFit) {
  const Program model = WithLayers("[flatten, linear: 4]");
  const std::string file = Must(FileOf(model, InitialState(model, 1)));
  EXPECT_THAT(StateIn(WithLayers("[flatten, linear: 5]"), file),
              FailsWith("tensor \"1.weight\": is [4, 72], but the model's is [5, 72]"));
  EXPECT_THAT(StateIn(WithLayers("[relu, flatten, linear: {out_features: 4, bias: no}]"), file),
              FailsWith("it lacks \"2.weight\"; the model has no \"1.bias\", \"1.weight\""));
}

TEST(Weights, AreNotExportedWithNan) {
  std::vector<float> state = InitialState(Mixed(), 1);
  state[0] = NAN;
  EXPECT_THAT(FileOf(Mixed(), state), FailsWith("0.weight holds NaN"));
}

}  // namespace
}  // namespace lockstep::model
