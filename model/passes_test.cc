#include "model/passes.h"

#include <array>

#include "job/testing.h"
#include "model/plan.h"
#include "model/weights.h"
#include "ops/cpu/backend.h"

namespace lockstep::model {
namespace {

TEST(RecomputeForBackward, SavesMemoryAndChangesNoBit) {
  constexpr int64_t kSamples = 14;
  const Model model = Must(Model::Create(job::SmallJob({"model=resnet18"}), {224, 224, 3}, 4));
  const auto backend = ops::cpu::NewBackend(2);
  std::vector<float> state = Weights::Initial(model, 0).state;
  const ops::PacketLayout layout = model.Packet(Mode::kTrain, kSamples);
  std::vector<float> packet(layout.bytes() / 4);
  RandomStream random(0, 0);
  for (float& pixel : std::span(packet).subspan(layout.images_offset() / 4))
    pixel = random.Uniform();
  const std::array info = {
      ops::ShardInfo{.batch_samples = kSamples, .accompanied_samples = kSamples}};
  ASSERT_TRUE(backend->Upload(ops::BytesOf(info), ops::Address(packet.data())).ok());

  const auto run = [&](const Graph& graph) {
    const Plan plan = Must(Plan::Compile(graph, *backend));
    const auto arena = Must(backend->Allocate(plan.arena_bytes()));
    std::vector<float> result(model.segments().size());
    const ops::Branch branch =
        plan.Bind({arena->address(), ops::Address(state.data()), ops::Address(packet.data()),
                   ops::Address(result.data())});
    EXPECT_TRUE(Must(backend->Record({{branch}}))->Replay().ok());
    return std::pair(plan.arena_bytes(), result);
  };
  Graph graph = Must(model.BuildGraph(Mode::kTrain, kSamples));
  const auto [bytes_kept, kept] = run(graph);
  RecomputeForBackward(graph);
  const auto [bytes, recomputed] = run(graph);
  EXPECT_LT(bytes, bytes_kept * 3 / 4);
  EXPECT_NE(kept[0], 0);
  EXPECT_TRUE(recomputed == kept);
}

}  // namespace
}  // namespace lockstep::model
