#include "ops/conformance.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/testing.h"
#include "ops/reference/backend.h"

namespace lockstep::ops {
namespace {

// A NaN that no arithmetic produces.
constexpr auto kPoison = std::bit_cast<float>(0x7FC5A5A5);

// Host copies of a device buffer: tensors with poison between them.
class Image {
 public:
  // Returns the tensor's first index.
  int64_t Append(const std::vector<float>& values) {
    constexpr int64_t kGap = kAlignment / 4;
    const int64_t start = RoundUp(std::ssize(floats), kGap) + kGap;
    floats.resize(start + values.size() + kGap, kPoison);
    std::ranges::copy(values, floats.begin() + start);
    return start;
  }

  std::vector<float> floats;
};

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(BytesOf(a), BytesOf(b));
}

void ExpectSameBits(const HostTensors& got, const HostTensors& want, std::string_view when) {
  for (size_t i = 0; i < want.size(); ++i) {
    EXPECT_TRUE(SameBits(got[i].values, want[i].values)) << "output " << i << " differs " << when;
  }
}

void ExpectClose(const HostTensor& got, const HostTensor& want, double roundings) {
  double largest = 0;
  for (const float value : want.values) {
    if (std::isfinite(value)) largest = std::max<double>(largest, std::abs(value));
  }
  const double tolerance = roundings * std::numeric_limits<float>::epsilon() * largest;
  for (size_t i = 0; i < want.values.size(); ++i) {
    if (std::isnan(want.values[i])) {
      ASSERT_TRUE(std::isnan(got.values[i])) << "element " << i;
    } else if (roundings == 0 || want.type.dtype == DType::kI32) {
      ASSERT_EQ(std::bit_cast<int32_t>(got.values[i]), std::bit_cast<int32_t>(want.values[i]))
          << "element " << i << ": " << got.values[i] << " and " << want.values[i];
    } else {
      ASSERT_NEAR(got.values[i], want.values[i], tolerance) << "element " << i;
    }
  }
}

}  // namespace

HostTensors RunOp(Backend& backend, const Op& op, const HostTensors& inputs,
                  const HostTensors& initial, bool in_place) {
  Types types;
  for (const HostTensor& input : inputs) types.push_back(input.type);
  const Signature signature = Must(SignatureOf(op, types));
  const std::unique_ptr<Kernel> kernel = Must(backend.Compile(op, signature));

  Image image;
  std::vector<int64_t> input_starts;
  std::vector<Range> written;
  const auto append_written = [&](const std::vector<float>& values) {
    const int64_t start = image.Append(values);
    written.push_back({start, start + std::ssize(values)});
  };
  for (const HostTensor& input : inputs) input_starts.push_back(image.Append(input.values));
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    append_written(initial.empty() ? std::vector(signature.outputs[i].elements(), kPoison)
                                   : initial[i].values);
  }
  if (in_place) written[0] = {input_starts[0], input_starts[0] + written[0].size()};
  append_written(std::vector(CeilDiv(kernel->workspace_bytes(), 4), kPoison));

  std::vector<std::unique_ptr<Buffer>> buffers;
  Stage stage;
  for (int branch = 0; branch < 2; ++branch) {
    buffers.push_back(Must(backend.Allocate(std::ssize(image.floats) * 4)));
    const Address base = buffers.back()->address();
    Must(backend.Upload(BytesOf(image.floats), base));
    Operands operands = {.workspace = base + written.back().begin * 4};
    for (const int64_t start : input_starts) operands.inputs.push_back(base + start * 4);
    for (const Range range : written) operands.outputs.push_back(base + range.begin * 4);
    operands.outputs.pop_back();
    stage.push_back({Launch{kernel.get(), operands}});
  }
  const std::unique_ptr<Recording> recording = Must(backend.Record({stage}));
  Must(recording->Replay());

  std::vector<HostTensors> results;
  for (const auto& buffer : buffers) {
    std::vector<float> after(image.floats.size());
    Must(backend.Download(buffer->address(), WritableBytesOf(after)));
    HostTensors& outputs = results.emplace_back();
    for (size_t i = 0; i < written.size(); ++i) {
      const auto [begin, end] = written[i];
      if (i < signature.outputs.size()) {
        outputs.push_back({signature.outputs[i], {after.begin() + begin, after.begin() + end}});
      }
      std::copy(image.floats.begin() + begin, image.floats.begin() + end, after.begin() + begin);
    }
    EXPECT_TRUE(SameBits(after, image.floats)) << "wrote outside its outputs and workspace";
  }
  ExpectSameBits(results[1], results[0], "between branches");
  return results[0];
}

void Conformance::SetUp() {
  absl::StatusOr<std::unique_ptr<Backend>> first = GetParam().create(1);
  if (absl::IsUnavailable(first.status())) GTEST_SKIP() << first.status().message();
  one_thread_ = Must(std::move(first));
  three_threads_ = Must(GetParam().create(3));
}

HostTensors Conformance::Check(const Op& op, const HostTensors& inputs, double roundings,
                               const HostTensors& initial) {
  std::string call(NameOf(op));
  for (const HostTensor& input : inputs) absl::StrAppend(&call, " ", ToString(input.type.shape));
  SCOPED_TRACE(call);

  HostTensors want = RunOp(*reference::NewBackend(), op, inputs, initial);
  const HostTensors got = RunOp(*one_thread_, op, inputs, initial);
  for (size_t i = 0; i < want.size(); ++i) {
    SCOPED_TRACE(absl::StrCat("output ", i));
    ExpectClose(got[i], want[i], roundings);
  }
  ExpectSameBits(RunOp(*three_threads_, op, inputs, initial), got, "on more threads");
  if (RunsInPlace(op)) ExpectSameBits(RunOp(*one_thread_, op, inputs, {}, true), got, "in place");
  return want;
}

}  // namespace lockstep::ops
