#include "job/changes.h"

#include "job/testing.h"

namespace lockstep::job {
namespace {

absl::StatusOr<std::vector<std::string>> With(const std::vector<std::string>& settings) {
  return ChangesOnResume(SmallJob(), SmallJob(settings), 40);
}

TEST(ChangesOnResume, RecordsWhatAltersTheResultAndNothingElse) {
  EXPECT_THAT(Must(With({"workers=5", "sync=parameter_server", "name=x", "checkpoint.keep=all",
                         "device=cpu", "data.threads=3", "max_seconds=5"})),
              testing::IsEmpty());
  EXPECT_THAT(Must(With({"epochs=9", "optimizer.lr=0.5", "optimizer.clip_norm=2"})),
              testing::ElementsAre("optimizer.lr: from 0.001 to 0.5 at step 40",
                                   "optimizer.clip_norm: from not set to 2 at step 40",
                                   "epochs: from 1 to 9 at step 40"));
}

TEST(ChangesOnResume, RecordsWhoAddsTheGradientsOfAJobWithoutTheGuarantee) {
  for (const std::string loose : {"precision=fp8_o2", "reproducible=false"}) {
    EXPECT_THAT(
        Must(ChangesOnResume(SmallJob({loose}),
                             SmallJob({loose, "workers.max=2", "sync=parameter_server"}), 40)),
        testing::UnorderedElementsAre("workers.max: from 1 to 2 at step 40",
                                      "sync.kind: from allreduce to parameter_server at step 40"));
  }
}

TEST(ChangesOnResume, NamesAChangeThatTheCheckpointCannotFollow) {
  EXPECT_THAT(With({"model.layers.1.linear=5"}),
              FailsWith("model.layers.1.linear.out_features: is 5, but was 4 in the checkpoint"));
  EXPECT_THAT(With({"model.layers.0=relu"}), FailsWith("model.layers.0: is relu, but was flatten"));
  EXPECT_THAT(With({"model.layers=[flatten, relu, linear: 4]"}),
              FailsWith("model.layers: is 3 items, but was 2 items"));
  EXPECT_THAT(With({"optimizer=adam"}), FailsWith("optimizer.kind: is adam, but was sgd"));
  EXPECT_THAT(With({"optimizer.momentum=0.9"}), FailsWith("optimizer.momentum: is 0.9"));
  EXPECT_THAT(With({"batch_size=8"}), FailsWith("batch_size: is 8, but was 64"));
}

}  // namespace
}  // namespace lockstep::job
