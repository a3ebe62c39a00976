#include "graph/fuse_kernels.h"

#include <algorithm>
#include <bit>
#include <map>

#include "graph/differentiate.h"
#include "graph/passes.h"
#include "ops/core/shard_info.h"
#include "ops/cuda/test_subject.h"
#include "ops/defs/all.h"
#include "ops/reference/backend.h"

// Only its fixture is wanted here.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Conformance);

namespace lockstep::graph {
namespace {

using enum ops::DType;
using ops::Arithmetic;
using Kind = ops::Function::Kind;

// A graph of random inputs, with its gradient.
class Subgraph {
 public:
  Value Input(const ops::Shape& shape, ops::DType dtype = kF32) {
    const Value value = graph_.Input({shape, dtype});
    given_[value] = ops::As(dtype, ops::RandomTensor(shape, value));
    wanted_.push_back(value);
    return value;
  }
  Value Shard() {
    const auto words = std::bit_cast<std::array<float, ops::kShardInfoWords>>(
        ops::ShardInfo{.seed = 7, .step = 2, .position = 3});
    const Value value = graph_.Input({{ops::kShardInfoWords}, kI32});
    given_[value] = {graph_.type(value), {words.begin(), words.end()}};
    return value;
  }
  Value operator()(const ops::Op& op, std::vector<Value> inputs) {
    return Must(graph_.Apply(op, std::move(inputs)))[0];
  }
  void Keep(Value value) {
    graph_.SetPlace(value, {Space::kResult, std::ssize(kept_)});
    kept_.push_back(value);
  }
  void Differentiate(Value y) {
    const std::vector<Value> inputs = wanted_;
    const Value dy = Input(graph_.type(y).shape, graph_.type(y).dtype);
    Keep(y);
    for (const auto [input, gradient] : graph::Differentiate(graph_, {{y, dy}}, inputs))
      Keep(gradient);
    RemoveDeadNodes(graph_);
  }

  // Fusing must change nothing for the reference, and the device must agree on each kernel. Returns
  // how many there are.
  int64_t Check(ops::KernelChecker checker) {
    const auto plain = ops::reference::NewBackend();
    ops::KernelChecker of_reference(*plain, {.digests = true});
    const auto want = Run(of_reference);
    FuseKernels(graph_);
    const auto got = Run(checker);
    EXPECT_OK(checker.status());
    for (const Value value : kept_)
      EXPECT_TRUE(got.at(value).values == want.at(value).values) << value;
    return std::ranges::count_if(graph_.nodes(),
                                 [&](const Node& node) { return !graph_.IsView(node); });
  }

 private:
  std::map<Value, ops::HostTensor> Run(ops::KernelChecker& checker) const {
    std::map<Value, ops::HostTensor> values = given_;
    for (const Node& node : graph_.nodes()) {
      ops::HostTensors inputs;
      for (const Value input : node.inputs) inputs.push_back(values.at(input));
      const ops::HostTensors outputs =
          graph_.IsView(node) ? inputs : checker.Check(node.op, inputs, 512);
      for (size_t i = 0; i < node.outputs.size(); ++i)
        values[node.outputs[i]] = {graph_.type(node.outputs[i]), outputs[i].values};
    }
    return values;
  }

  Graph graph_;
  std::map<Value, ops::HostTensor> given_;
  std::vector<Value> wanted_;
  std::vector<Value> kept_;
};

class FusedKernels : public ops::Conformance {};

INSTANTIATE_TEST_SUITE_P(Cuda, FusedKernels,
                         testing::Values(ops::cuda::CudaSubject("Gpu", false),
                                         ops::cuda::CudaSubject("Emulator", true)),
                         ops::SubjectName);

// From one lane to many warps for a row, and more rows than one sweep of the blocks takes.
TEST_P(FusedKernels, AResidualStreamIsOneKernelEachWay) {
  for (const auto [rows, width] :
       {std::pair{2100, 8}, {37, 12}, {1500, 776}, {3, 1031}, {2, 8192}}) {
    Subgraph g;
    const Value dropped = g(ops::Dropout{{}, 0.25, 5}, {g.Input({rows, width}, kBf16), g.Shard()});
    const Value sum = g(ops::Add{}, {g(ops::Cast{kF32}, {dropped}), g.Input({rows, width})});
    g.Differentiate(
        g(ops::LayerNorm{1e-3F, width != 12}, {sum, g.Input({width}), g.Input({width})}));
    EXPECT_EQ(g.Check(ExaminerFor(kF32)), 2) << width;
  }
}

TEST_P(FusedKernels, GatesAndActivationsInSixteenBits) {
  for (const auto& [dtype, shape] : {std::pair{kBf16, ops::Shape{9, 40}}, {kF16, {7, 3}}}) {
    Subgraph g;
    const Value gated = g(ops::Gate{{Kind::kSilu}}, {g.Input(shape, dtype), g.Input(shape, dtype)});
    const Value y = g(ops::Relu{}, {g(ops::Unary{{}, {Kind::kGelu}}, {gated})});
    g.Keep(g(ops::BiasGrad{}, {y}));
    g.Differentiate(y);
    EXPECT_EQ(g.Check(ExaminerFor(dtype)), 2);
  }
}

// As a captured module spells a normalisation, a masked softmax and a maximum.
TEST_P(FusedKernels, RowsOfPlainOperators) {
  Subgraph g;
  const Value x = g.Input({3, 5, 44});
  const Value mean = g(ops::Reduce{{2, 3}, 1.0F / 44}, {g(ops::Unary{{}, {Kind::kPower, 2}}, {x})});
  const Value factor = g(ops::Unary{{}, {Kind::kPower, -0.5}},
                         {g(ops::Unary{{}, {Kind::kAffine, 1, 0.1F}}, {mean})});
  const Value scaled = g(ops::Binary{Arithmetic::kMultiply},
                         {g(ops::Binary{Arithmetic::kMultiply}, {x, factor}), g.Input({1, 1, 44})});
  const Value masked = g(ops::Binary{Arithmetic::kAdd}, {scaled, g.Input({3, 1, 44})});
  const Value weights = g(ops::Softmax{}, {g(ops::Reshape{{15, 44}}, {masked})});
  g.Keep(g(ops::Reduce{{1, 2}, 1, true}, {weights}));
  g.Differentiate(weights);
  EXPECT_LE(g.Check(ExaminerFor(kF32)), 7);
}

TEST_P(FusedKernels, BroadcastsAlongAnyAxes) {
  Subgraph g;
  Value y = g(ops::Broadcast{{4, 6, 2, 10}}, {g.Input({4, 1, 2, 1})});
  for (const ops::Shape& shape : std::vector<ops::Shape>{{1, 6, 1, 10},
                                                         {4, 1, 1, 1},
                                                         {1, 1, 1, 1},
                                                         {4, 6, 2, 1},
                                                         {1, 1, 2, 10},
                                                         {4, 1, 2, 10},
                                                         {1, 6, 2, 1},
                                                         {1, 6, 2, 10},
                                                         {4, 6, 1, 10}})
    y = g(ops::Binary{shape[0] == 1 ? Arithmetic::kMaximum : Arithmetic::kSubtract},
          {g.Input(shape), y});
  g.Keep(y);
  // More inputs than one kernel takes.
  EXPECT_EQ(g.Check(ExaminerFor(kF32)), 2);
}

}  // namespace
}  // namespace lockstep::graph
