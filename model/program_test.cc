#include "model/program.h"

#include <absl/strings/str_join.h>

#include "graph/differentiate.h"
#include "graph/plan.h"
#include "job/testing.h"
#include "model/tasks/tasks.h"
#include "ops/defs/all.h"
#include "ops/defs/elementwise.h"
#include "ops/reference/backend.h"

namespace lockstep::model {
namespace {

absl::StatusOr<Program> WithLayers(const std::string& layers,
                                   const ops::Shape& sample = {8, 8, 2}) {
  return ProgramFor(job::SmallJob({"model.layers=" + layers}), sample, 4);
}

std::string Listing(const Graph& graph) {
  return absl::StrJoin(graph.nodes(), " ", [](std::string* out, const graph::Node& node) {
    absl::StrAppend(out, node.op.name());
    if (node.op.Is<ops::Reshape>()) return;
    ops::Visit(node.op, [&](const auto& op) {
      if constexpr (requires { op.relu; }) absl::StrAppend(out, op.relu ? "+relu" : "");
      if constexpr (requires { op.sparse; }) absl::StrAppend(out, op.sparse ? "+sparse" : "");
    });
  });
}

TEST(Program, FusesAndComputesNoGradientOfTheInput) {
  const Program model = Must(WithLayers(
      "[conv2d: {out_channels: 4, kernel_size: 3}, relu, conv2d: {out_channels: 4, kernel_size: 3},"
      " relu, max_pool2d: 2, dropout, flatten, linear: 3, log_softmax]"));
  EXPECT_EQ(Listing(Must(model.BuildGraph(Mode::kTrain, {5}))),
            "conv2d+relu conv2d max_pool2d+relu dropout reshape linear cross_entropy "
            "linear_weight_grad linear_input_grad reshape dropout relu_grad max_pool2d_grad "
            "conv2d_weight_grad+sparse conv2d_input_grad+sparse relu_grad conv2d_weight_grad");
  // What follows `score` turns the scores into named metrics.
  EXPECT_EQ(Listing(Must(model.BuildGraph(Mode::kEvaluate, {5}))),
            "conv2d+relu conv2d max_pool2d+relu reshape linear score "
            "constant strided_copy binary strided_copy strided_copy");
}

TEST(Program, NamesTensorsAsSequentialDoes) {
  const Program model =
      Must(WithLayers("[conv2d: {out_channels: 4, kernel_size: [3, 2], bias: no}, batch_norm, "
                      "flatten, linear: 3]"));
  std::vector<std::string> listed;
  for (const StateTensor& tensor : model.tensors()) {
    listed.push_back(tensor.name + ops::ToString(tensor.shape));
  }
  EXPECT_THAT(listed, testing::ElementsAre("0.weight[4, 2, 3, 2]", "1.weight[4]", "1.bias[4]",
                                           "1.running_mean[4]", "1.running_var[4]",
                                           "3.weight[3, 168]", "3.bias[3]"));
  EXPECT_EQ(model.parameter_count(), 48 + 8 + 504 + 3);
}

TEST(Program, SaysWhichLayerDoesNotFit) {
  for (const auto& [layers, message] : std::vector<std::pair<std::string, std::string>>{
           {"[linear: 3]",
            "model.layers.0.linear: needs a flat row of features, but its input is "
            "a 2x8x8 image; put flatten before it"},
           {"[relu, conv2d: {out_channels: 1, kernel_size: 9}]",
            "model.layers.1.conv2d: a 9x9 kernel does not fit its input, which is 8x8"},
           {"[flatten, max_pool2d: 2]", "model.layers.1.max_pool2d: needs images"},
           {"[flatten, linear: {in_features: 64, out_features: 3}]",
            "model.layers.1.linear: in_features is 64, but its input has 128"},
           {"[max_pool2d: {kernel_size: 2, padding: 2}]", "padding may be at most half"},
           {"[flatten, log_softmax, linear: 3]",
            "model.layers.1.log_softmax: can only be the last"},
           {"[batch_norm]", "model.layers: must end in one score for each class"},
           {"[flatten]", "model.layers: must end in one score for each class"},
           {"[max_pool2d: 8, flatten]", "model.layers: has no weights"},
           {"[flatten, linear: 100000, linear: 100000]",
            "model.layers.2.linear: its weight would"}}) {
    EXPECT_THAT(WithLayers(layers), FailsWith(message));
  }
}

TEST(Program, RefusesABatchNormThatWouldOnlyEverSeeOneValue) {
  const auto with = [](const std::string& layers) {
    return ProgramFor(job::SmallJob({"shard_size=1", "model.layers=" + layers}), {8, 8, 2}, 4);
  };
  EXPECT_THAT(with("[flatten, batch_norm, linear: 3]"), FailsWith("shard_size: is 1"));
  EXPECT_OK(with("[batch_norm, flatten, linear: 3]").status());
}

TEST(Differentiate, AddsTheGradientsOfAValueThatIsUsedTwice) {
  Graph graph;
  const Value x = graph.Input({{2, 3}});
  const Value dy = graph.Input({{2, 3}});
  const Value y = Must(graph.Apply(ops::Add{}, {Must(graph.Apply(ops::Relu{}, {x}))[0], x}))[0];
  const Value dx = Differentiate(graph, {{y, dy}}, std::vector{x}).at(x);
  ASSERT_EQ(Listing(graph), "relu add relu_grad add");
  EXPECT_THAT(graph.nodes()[3].inputs, testing::ElementsAre(dy, graph.nodes()[2].outputs[0]));
  EXPECT_EQ(dx, graph.nodes()[3].outputs[0]);
}

TEST(Plan, ReusesTheMemoryOfDeadValues) {
  const Program model = Must(WithLayers(
      "[flatten, linear: 64, relu, linear: 64, batch_norm, linear: 64, linear: 64, linear: 64]"));
  const auto backend = ops::reference::NewBackend();
  const graph::Plan plan =
      Must(graph::Plan::Compile(Must(model.BuildGraph(Mode::kEvaluate, {10})), *backend));
  EXPECT_EQ(plan.arena_bytes(), 2 * 10 * 64 * 4);
}

}  // namespace
}  // namespace lockstep::model
