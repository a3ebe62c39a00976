#include "model/captured/captured.h"

#include <string>
#include <vector>

#include <absl/strings/escaping.h>

#include "job/testing.h"
#include "lockstep/v1/program.pb.h"
#include "model/program.h"
#include "model/safetensors.h"

namespace lockstep::model::captured {
namespace {

// Starts as a program with one weight, which is also its loss.
class CapturedLimits : public testing::Test {
 protected:
  CapturedLimits() {
    program_.add_inputs()->set_name("x");
    graph_.set_training(true);
    weight_ = Weight("w", 1);
  }

  int Add(const std::string& op, const std::vector<int>& inputs, const Shape& integers = {},
          const std::vector<float>& numbers = {}) {
    v1::CapturedNode& node = *graph_.add_nodes();
    node.set_op(op);
    node.mutable_inputs()->Assign(inputs.begin(), inputs.end());
    node.mutable_numbers()->Assign(numbers.begin(), numbers.end());
    for (const int64_t integer : integers) {
      node.add_integers(graph_.sizes_size());
      graph_.add_sizes()->set_number(integer);
    }
    return graph_.nodes_size() - 1;
  }

  int Weight(const std::string& name, int64_t size) {
    v1::CapturedTensor& tensor = *program_.add_tensors();
    tensor.set_name(name);
    tensor.add_shape(size);
    tensor.set_role(v1::CapturedTensor::ROLE_TRAINED);
    return Add("state", {}, {program_.tensors_size() - 1});
  }

  int Expanded(const Shape& shape) { return Add("expand", {weight_}, shape); }

  static absl::StatusOr<std::shared_ptr<const Imported>> Read(const std::string& bytes) {
    return ModelIn(SerializeSafetensors({}, {{kProgramKey, "1:" + absl::Base64Escape(bytes)}}));
  }

  absl::Status Build(int loss) {
    graph_.set_result(loss);
    graph_.set_objective(loss);
    ASSIGN_OR_RETURN(const auto imported, Read(program_.SerializeAsString()));
    const std::shared_ptr<const Task> task(imported, imported->task());
    ASSIGN_OR_RETURN(const Program program,
                     Program::Create(job::SmallJob(), {task, "model.program", imported}));
    return program.BuildGraph(Mode::kTrain, {2}).status();
  }

  v1::CapturedProgram program_;
  v1::CapturedGraph& graph_ = *program_.add_graphs();
  int weight_ = 0;
};

constexpr int64_t kLongAxis = INT32_MAX;
constexpr char kTooManyConstants[] = "index tables would have over 134,217,728 elements";

TEST_F(CapturedLimits, ASoundProgramBuilds) { EXPECT_OK(Build(weight_)); }

TEST_F(CapturedLimits, ATableIsRefusedBeforeItIsAllocated) {
  const int row = Expanded({kLongAxis});
  const int image = Expanded({1, 1, 1, kLongAxis});
  const int channels = Expanded({1, kLongAxis});
  for (const int loss : {Add("take", {row}, {0, 0, 1}), Add("layer_norm", {row, row}, {0}, {1e-5F}),
                         Add("adaptive_avg_pool2d", {image}, {1, 2}),
                         Add("batch_norm", {channels, row, row, row, row}, {}, {1e-5F, 0.1F})}) {
    EXPECT_THAT(Build(loss), FailsWith(kTooManyConstants)) << graph_.nodes(loss).op();
  }
}

TEST_F(CapturedLimits, PoolingWindowsThatLieInThePaddingCount) {
  constexpr int64_t kFar = 1 << 16;
  const int pooled =
      Add("avg_pool2d", {Expanded({1, 1, 1, 1})}, {1, 1, kFar, kFar, kFar, kFar, 2, 2, 0, 1});
  EXPECT_THAT(Build(pooled), FailsWith(kTooManyConstants));
}

TEST_F(CapturedLimits, AConvolutionsWindowsAndStrideCount) {
  EXPECT_THAT(Build(Add("conv2d", {Expanded({1, 1, 1 << 15, 1 << 15}), Expanded({1, 1, 3, 3})},
                        {1, 1, 0, 0, 1, 1, 1})),
              FailsWith(kTooManyConstants));
  constexpr int64_t kFar = 1 << 24;
  EXPECT_THAT(Build(Add("conv2d", {Expanded({1, 2, 1, 1}), Expanded({2, 1, 1, 1})},
                        {kFar, kFar, 0, 0, 1, 1, 2})),
              FailsWith(kTooManyConstants));
}

// The first three sizes are the factors of the number at which ops::Elements saturates.
TEST_F(CapturedLimits, ABroadcastMayBeTooLargeToCount) {
  EXPECT_THAT(Build(Add("mul", {Expanded({6361, 69431, 1, 1}), Expanded({1, 1, 20394401, 2})})),
              FailsWith("a tensor can have from 1 to"));
}

TEST_F(CapturedLimits, GradientsAndPaddedImagesAreLimitedToo) {
  const int keys = Expanded({1, 1, 1 << 15, 1 << 15});
  EXPECT_THAT(Build(Add("attention", {Expanded({1, 1 << 15, 1, 1 << 15}), keys, keys}, {}, {1, 0})),
              FailsWith("the gradient of its keys or values"));
  constexpr int64_t kFar = 1 << 20;
  const int pixel = Expanded({1, 1, 1, 1});
  EXPECT_THAT(Build(Add("conv_transpose2d", {pixel, pixel},
                        {4 * kFar, 4 * kFar, kFar, kFar, 1, 1, 1, 1, 1})),
              FailsWith("a padded image would be"));
}

TEST_F(CapturedLimits, AFusedLossChecksItsOperands) {
  const auto loss = [&](const std::vector<int>& inputs) {
    return Build(Add("linear_cross_entropy", inputs));
  };
  const auto integers = [&](const Shape& shape) { return Add("convert", {Expanded(shape)}); };
  const int x = Expanded({2, 3});
  const int labels = integers({2});
  const int weight = Expanded({5, 3});
  EXPECT_OK(loss({x, labels, weight}));
  EXPECT_THAT(loss({x, labels}), FailsWith("linear_cross_entropy"));
  EXPECT_THAT(loss({x, Expanded({2}), weight}), FailsWith("needs integers"));
  EXPECT_THAT(loss({integers({2, 3}), labels, weight}), FailsWith("needs floats"));
  EXPECT_THAT(loss({x, labels, integers({5, 3})}), FailsWith("needs floats"));
  EXPECT_THAT(loss({weight_, labels, weight}), FailsWith("do not fit"));
  EXPECT_THAT(loss({x, integers({3}), weight}), FailsWith("do not fit"));
  EXPECT_THAT(loss({x, labels, Expanded({5, 4})}), FailsWith("do not fit"));
  EXPECT_THAT(loss({x, labels, Expanded({10'000'001, 3})}), FailsWith("cannot have logits"));
}

TEST_F(CapturedLimits, AHugeWeightWithoutAGradientTakesNoMemory) {
  const int below = Add("less", {Weight("huge", kLongAxis), weight_});
  EXPECT_OK(Build(Add("sum", {below}, {0})));
}

TEST_F(CapturedLimits, NamesMustSuitACheckpoint) {
  Weight("v", 1);
  for (const std::string name : {"__metadata__", "optimizer.step", "a\nb", "w"}) {
    program_.mutable_tensors(1)->set_name(name);
    EXPECT_THAT(Build(weight_), FailsWith("named")) << name;
  }
}

TEST_F(CapturedLimits, TensorsAndAliasesAreCounted) {
  Weight("huge", kLongAxis);
  for (int i = 0; i < 5; ++i) (*program_.mutable_aliases())[absl::StrCat("tied", i)] = "huge";
  EXPECT_THAT(Build(weight_), FailsWith("its aliases repeat over"));
  for (int i = 0; i < 512; ++i) Weight(absl::StrCat("huge", i), kLongAxis);
  EXPECT_THAT(Build(weight_), FailsWith("has over 1,099,511,627,776 weights"));
  for (int i = 0; i < 50'000; ++i) program_.add_tensors();
  EXPECT_THAT(Build(weight_), FailsWith("over 50,000 named tensors"));
}

TEST_F(CapturedLimits, NodesAndTheirInputsAreCounted) {
  EXPECT_THAT(Build(Add("concat", std::vector(100'001, weight_), {0})),
              FailsWith("over 100,000 inputs"));
  for (int i = 0; i < 500'000; ++i) graph_.add_nodes();
  EXPECT_THAT(Build(weight_), FailsWith("over 500,000 nodes"));
}

TEST_F(CapturedLimits, EntriesAreCountedBeforeTheyAreParsed) {
  const auto repeated = [](char tag, size_t count) {
    std::string bytes(2 * count, '\0');
    for (size_t i = 0; i < bytes.size(); i += 2) bytes[i] = tag;
    return bytes;
  };
  // An empty graph, an empty metric, and a field that programs do not have.
  for (const char tag : {'\x3a', '\x2a', '\x7a'})
    EXPECT_THAT(Read(repeated(tag, 1'000'001)), FailsWith("over 1,000,000 nodes, sizes and"));
  // One graph, of 2,000,000 bytes of empty nodes.
  EXPECT_THAT(Read("\x3a\x80\x89\x7a" + repeated('\x32', 1'000'000)), FailsWith("over 1,000,000"));
  // As many as may be are parsed, and then meet the next limit.
  EXPECT_THAT(Read(repeated('\x3a', 1) + repeated('\x2a', 999'999)), FailsWith("over 32 metrics"));
  const std::string sound = program_.SerializeAsString();
  EXPECT_THAT(Read(sound.substr(0, sound.size() - 1)), FailsWith("is damaged"));
  // A group that never ends.
  EXPECT_THAT(Read("\x7b" + repeated('\x7a', 1'000'001)), FailsWith("over 1,000,000"));
}

}  // namespace
}  // namespace lockstep::model::captured
