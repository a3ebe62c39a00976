#include "model/weights.h"

#include <algorithm>
#include <cmath>

#include "job/testing.h"
#include "model/safetensors.h"
#include "model/tasks/tasks.h"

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
  const std::string file = Must(Weights::Initial(Mixed(), 1).Export(Mixed()));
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
  EXPECT_NE(Weights::Initial(Mixed(), 1).state, Weights::Initial(Mixed(), 2).state);
}

TEST(Weights, SurviveExportAndImport) {
  Weights weights = Weights::Initial(Mixed(), 1);
  weights.batches_tracked.at("2.num_batches_tracked") = 7;
  const Weights back = Must(Weights::Import(Mixed(), Must(weights.Export(Mixed()))));
  EXPECT_EQ(back.state, weights.state);
  EXPECT_EQ(back.batches_tracked, weights.batches_tracked);
}

TEST(Weights, NameWhatDoesNotFit) {
  const Program model = WithLayers("[flatten, linear: 4]");
  const std::string file = Must(Weights::Initial(model, 1).Export(model));
  EXPECT_THAT(Weights::Import(WithLayers("[flatten, linear: 5]"), file),
              FailsWith("tensor \"1.weight\": is [4, 72], but the model's is [5, 72]"));
  EXPECT_THAT(
      Weights::Import(WithLayers("[relu, flatten, linear: {out_features: 4, bias: no}]"), file),
      FailsWith("it lacks \"2.weight\"; the model has no \"1.bias\", \"1.weight\""));
}

TEST(Weights, AreNotExportedWithNan) {
  Weights weights = Weights::Initial(Mixed(), 1);
  weights.state[0] = NAN;
  EXPECT_THAT(weights.Export(Mixed()), FailsWith("0.weight holds NaN"));
}

}  // namespace
}  // namespace lockstep::model
