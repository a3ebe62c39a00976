#include "graph/recompute.h"

#include <array>

#include "graph/plan.h"
#include "job/schema.h"
#include "job/testing.h"
#include "model/tasks/tasks.h"
#include "model/testing.h"
#include "ops/cpu/backend.h"

namespace lockstep::model {
namespace {

TEST(Recompute, SavesMemoryAndChangesNoBit) {
  constexpr int64_t kSamples = 14;
  const Program model = Must(ProgramFor(job::SmallJob({"model=resnet18"}), {224, 224, 3}, 4));
  const auto backend = ops::cpu::NewBackend(2);
  std::vector<float> state = InitialState(model, 0);
  const ops::MicrobatchLayout layout = {model.schema(), {kSamples}};
  std::vector<float> microbatch(layout.bytes() / 4);
  RandomStream random(0, 0);
  for (float& pixel : std::span(microbatch).subspan(layout.OffsetOf(job::kImagesField) / 4))
    pixel = random.Uniform();
  const std::array info = {
      ops::ShardInfo{.batch_samples = kSamples, .accompanied_samples = kSamples}};
  ASSERT_TRUE(backend->Upload(ops::BytesOf(info), ops::Address(microbatch.data())).ok());

  const auto run = [&](const Graph& graph) {
    const graph::Plan plan = Must(graph::Plan::Compile(graph, *backend));
    const auto arena = Must(backend->Allocate(plan.arena_bytes()));
    std::vector<float> result(model.segments().size());
    const ops::Branch branch =
        plan.Bind({arena->address(), ops::Address(state.data()), ops::Address(microbatch.data()),
                   ops::Address(result.data())});
    EXPECT_TRUE(Must(backend->Record({{branch}}))->Replay().ok());
    return std::pair(plan.arena_bytes(), result);
  };
  Graph graph = Must(model.BuildGraph(Mode::kTrain, {kSamples}));
  const auto [bytes_kept, kept] = run(graph);
  RecomputeCheapValues(graph);
  const auto [bytes, recomputed] = run(graph);
  EXPECT_LT(bytes, bytes_kept * 3 / 4);
  EXPECT_NE(kept[0], 0);
  EXPECT_TRUE(recomputed == kept);
  RecomputeSegments(graph, 1);
  const auto [fewest_bytes, in_segments] = run(graph);
  EXPECT_LT(fewest_bytes, bytes);
  EXPECT_TRUE(in_segments == kept);
}

}  // namespace
}  // namespace lockstep::model
