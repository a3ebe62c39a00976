#include "job/job_file.h"

#include <absl/strings/str_replace.h>

#include "base/testing.h"
#include "job/yaml_writer.h"

namespace lockstep::job {
namespace {

constexpr std::string_view kJob = R"(model:
  layers:
    - conv2d: {out_channels: 8, kernel_size: 3}
    - relu
    - max_pool2d: {kernel_size: [2, 3]}
    - flatten
    - linear: {out_features: 10}
data:
  dataset: mnist
optimizer: {kind: sgd, lr: 1e-2, momentum: 0.9}
epochs: 3
)";

absl::StatusOr<JobFile> Parse(std::string_view text,
                              const std::vector<std::string>& settings = {}) {
  return JobFile::Parse(text, "/jobs/a.yaml", settings);
}

absl::StatusOr<JobFile> Edited(std::string_view from, std::string_view to) {
  return Parse(absl::StrReplaceAll(kJob, {{from, to}}));
}

std::string Canonical(absl::StatusOr<JobFile> file) { return ToYaml(Must(std::move(file)).spec()); }

TEST(JobFile, FillsInPyTorchsDefaults) {
  const v1::JobSpec spec = Must(Parse(kJob, {"optimizer=adamw"})).spec();
  EXPECT_EQ(spec.name(), "a");
  EXPECT_EQ(spec.shard_size(), 32);
  EXPECT_EQ(spec.eval().batch_size(), 64);
  EXPECT_TRUE(spec.model().layers(0).conv2d().bias());
  EXPECT_THAT(spec.model().layers(2).max_pool2d().stride(), testing::ElementsAre(2, 3));
  EXPECT_EQ(spec.optimizer().lr(), 1e-3);
  EXPECT_EQ(spec.optimizer().weight_decay(), 0.01);
  EXPECT_THAT(spec.optimizer().betas(), testing::ElementsAre(0.9, 0.999));
}

TEST(JobFile, ReadsBackWhatItWrites) {
  const JobFile file = Must(Parse(kJob, {"name='no: \"é\" #1'", "seed=18446744073709551615"}));
  EXPECT_EQ(Must(Parse(ToYaml(file.spec()))).spec().SerializeAsString(),
            file.spec().SerializeAsString());
}

TEST(JobFile, ReadsOrdinaryVariationsAlike) {
  const std::string clean = Canonical(Parse(kJob));
  for (const auto& [from, to] : std::vector<std::pair<std::string, std::string>>{
           {"\n", "\r\n"},
           {"model:", "\xEF\xBB\xBF# A title\n\n---\nModel:"},
           {"relu", "ReLU:"},
           {"max_pool2d: {kernel_size", "MaxPool2d: {kernelSize"},
           {"{out_features: 10}", "10"},
           {"kind: sgd, lr: 1e-2", "kind: SGD, learning_rate: '0.01'"},
           {"epochs: 3", "epochs:\u00A03\n// a comment\n```"},
           {"epochs: 3", "epochs: 3.0\nmax_steps:\n..."}}) {
    EXPECT_EQ(Canonical(Edited(from, to)), clean) << to;
  }
}

TEST(JobFile, TellsApartNamesThatDifferOnlyInPunctuation) {
  const auto named = [](const std::string& arch) {
    return Parse("{data: mnist, model: " + arch + "}");
  };
  EXPECT_EQ(Must(named("RegNet_X_1_6GF")).spec().model().arch(), "regnet_x_1_6gf");
  EXPECT_EQ(Must(named("regnet_x_16gf")).spec().model().arch(), "regnet_x_16gf");
  EXPECT_EQ(Must(named("RegNetX-8GF")).spec().model().arch(), "regnet_x_8gf");
  EXPECT_FALSE(named("RegNetX-1.6GF").ok());
}

TEST(JobFile, ReadsJsonAsPythonWritesIt) {
  const v1::JobSpec spec = Must(Parse(R"({"name": "\u00e9\ud83d\ude00", "max_steps": null,
      "model": {"layers": [{"flatten": {}}]}, "data": {"dataset": "mnist"}})"))
                               .spec();
  EXPECT_EQ(spec.name(), "é😀");
  EXPECT_FALSE(spec.has_max_steps());
}

TEST(JobFile, NamesTheLineTheFieldAndTheCause) {
  for (const auto& [from, to, message] : std::vector<std::array<std::string, 3>>{
           {"epochs", "epocs", "a.yaml:11: unknown key \"epocs\"; did you mean \"epochs\"?"},
           {"- relu", "- relux", "a.yaml:4: model.layers.1: unknown key \"relux\"; did you mean"},
           {"epochs: 3", "epochs: many", "a.yaml:11: epochs: expected a whole number"},
           {"epochs: 3", "epochs: 2.5", "a.yaml:11: epochs: expected a whole number"},
           {"epochs: 3", "epochs: 1e12", "a.yaml:11: epochs: \"1e12\" is out of range"},
           {"epochs: 3", "epochs:", "a.yaml:11: epochs: has no value"},
           {"epochs: 3", "epochs: 0", "a.yaml:11: epochs: must be at least 1, but is 0"},
           {"epochs: 3", "epochs: [3]", "a.yaml:11: epochs: expected a single value"},
           {"epochs: 3", "epochs: 3\nEpochs: 4", "a.yaml:12: epochs: is given twice"},
           {"epochs: 3", "profile: {steps: 0}", "a.yaml:11: profile.steps: must be at least 1"},
           {"epochs: 3", "checkpoint: {keep: -1}",
            "a.yaml:11: checkpoint.keep: expected a whole number above 0, or all"},
           {"epochs: 3", "start_epoch: 1",
            "a.yaml:11: start_epoch: is 1, which leaves none of the"},
           {"epochs: 3", "sync: {kind: allreduce, mode: async}",
            "a.yaml:11: sync.mode: async needs"},
           {"epochs: 3", "sync: {kind: allreduce, compression: fp16}",
            "sync.compression: fp16 needs"},
           {"epochs: 3", "sync: {mode: sync, staleness: 2}", "sync.staleness: does not apply"},
           {"epochs: 3", "device: mps", "a.yaml:11: device: \"mps\" is not supported"},
           {"epochs: 3", "name: \"a\\e[2J\"", "a.yaml:11: name: must be one line of text"},
           {"epochs: 3", "---\nepochs: 3", "a.yaml:12: a second document"},
           {"1e-2", ".nan", "a.yaml:10: optimizer.lr: expected a number"},
           {"kind: sgd", "kind: adam", "a.yaml:10: optimizer.momentum: applies only when kind is"},
           {"kind: sgd", "kind: adamx",
            "a.yaml:10: optimizer.kind: \"adamx\" is not supported; did"},
           {"out_channels: 8, ", "", "a.yaml:3: model.layers.0.conv2d.out_channels: is required"},
           {"[2, 3]", "[2, 3, 4]", "a.yaml:5: model.layers.2.max_pool2d.kernel_size: must have at"},
           {"[2, 3]", "[2, 3", "a.yaml:5: is not valid YAML"},
           {"mnist", "mnist\n  path: x", "a.yaml:10: data: give only one of dataset and path"},
           {"dataset: mnist", "shuffle: no", "a.yaml:8: data: needs one of dataset, path"}}) {
    EXPECT_THAT(Edited(from, to), FailsWith(message));
  }
  EXPECT_THAT(Parse(""), FailsWith("a.yaml: model: is required"));
}

TEST(JobFile, SaysWhereARepositoryGoes) {
  EXPECT_THAT(Parse(kJob, {"model.arch=timm/resnet18"}),
              FailsWith("model.arch: \"timm/resnet18\" is not in the zoo; give a repository"));
  EXPECT_THAT(Parse(kJob, {"model.arch=unet", "model.encoder=a/b"}),
              FailsWith("model.encoder: \"a/b\" is not in the zoo"));
  EXPECT_THAT(Parse(kJob, {"precision=a/b"}), FailsWith("is not supported"));
}

TEST(JobFile, RefusesACommaOutsideAllBrackets) {
  EXPECT_THAT(Parse(","), FailsWith("a.yaml:1: is not valid YAML: a comma"));
  EXPECT_THAT(Parse("{model: resnet18,\n epochs: 2},"), FailsWith("a.yaml:2: is not valid YAML"));
  EXPECT_THAT(Parse(kJob, {"epochs=[1],"}), FailsWith("is not valid YAML"));
}

TEST(JobFile, RefusesRunawayNestingAndAliases) {
  EXPECT_THAT(Parse(std::string(100000, '[')), FailsWith("nested too deeply"));
  std::string text = "data:\n  transforms:\n  - &t {normalize: {mean: [0";
  for (int i = 0; i < 1000; ++i) text += ",0";
  text += "]}}\n";
  for (int i = 0; i < 1000; ++i) text += "  - *t\n";
  EXPECT_THAT(Parse(text), FailsWith("more than 100,000 values"));
}

TEST(JobFile, SettingsReachIntoListsAndReplaceAlternatives) {
  const v1::JobSpec spec =
      Must(Parse(kJob, {"model.layers.0.conv2d.out_channels=5", "model.layers.1.dropout.p=0.1",
                        "model.layers.2.max_pool2d.kernel_size.0=4", "model.layers.5=log_softmax",
                        "data.path=/data", "optimizer.kind=adam", "epochs=null"}))
          .spec();
  EXPECT_EQ(spec.model().layers(0).conv2d().out_channels(), 5);
  EXPECT_EQ(spec.model().layers(1).dropout().p(), 0.1);
  EXPECT_THAT(spec.model().layers(2).max_pool2d().kernel_size(), testing::ElementsAre(4, 3));
  EXPECT_TRUE(spec.model().layers(5).has_log_softmax());
  EXPECT_FALSE(spec.data().has_dataset());
  EXPECT_FALSE(spec.optimizer().has_momentum());
  EXPECT_EQ(spec.optimizer().lr(), 0.01);
  EXPECT_EQ(spec.epochs(), 1);
}

TEST(JobFile, BlamesASettingAndNotTheFile) {
  EXPECT_THAT(Parse(kJob, {"epochs=-1"}), FailsWith("--set: epochs: must be at least 1"));
  EXPECT_THAT(Parse(kJob, {"epochs"}), FailsWith("--set: expected key.path=value"));
  EXPECT_THAT(Parse(kJob, {"epochs.x=1"}), FailsWith("--set: epochs: is a plain value"));
  EXPECT_THAT(Parse(kJob, {"model.layers.9=relu"}), FailsWith("--set: model.layers: has 5 items"));
}

TEST(JobFile, PathsStartFromTheFileOrFromTheCurrentFolder) {
  EXPECT_EQ(Must(Edited("dataset: mnist", "path: ../d")).spec().data().path(), "/d");
  EXPECT_EQ(Must(Parse(kJob, {"data.path=d"})).spec().data().path(), RealPath("d"));
}

}  // namespace
}  // namespace lockstep::job
