#include "ops/conformance/conformance.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include <absl/strings/str_join.h>

#include "base/random.h"
#include "ops/core/formats.h"
#include "ops/reference/backend.h"

namespace lockstep::ops {
namespace {

constexpr size_t kFaultsShown = 10;

// A NaN that no arithmetic produces, as one float and as two halves.
constexpr auto kPoison = std::bit_cast<float>(0x7FC57FA5);

// Host copies of a device buffer: tensors with poison between them.
class GuardedMemory {
 public:
  // Returns the words that the tensor takes. Without values it is poison too.
  Range Append(const TensorType& type, std::span<const float> values = {}) {
    constexpr int64_t kGap = kAlignment / 4;
    const int64_t start = RoundUp(std::ssize(words), kGap) + kGap;
    const int64_t end = start + CeilDiv(type.bytes(), 4);
    words.resize(end + kGap, kPoison);
    if (!values.empty()) Narrow(values, {&words[start], type.dtype});
    return {start, end};
  }

  std::vector<float> words;
};

struct Call {
  const Op& op;
  Signature types;
  const HostTensors& inputs;
  const HostTensors& initial;
};

template <class... Parts>
absl::Status Mismatch(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size() * 4) == 0);
}

absl::Status CheckSameBits(const absl::StatusOr<HostTensors>& got, const HostTensors& want,
                           std::string_view when) {
  RETURN_IF_ERROR(got.status());
  for (size_t i = 0; i < want.size(); ++i) {
    if (!SameBits((*got)[i].values, want[i].values))
      return Mismatch("output ", i, " differs ", when);
  }
  return absl::OkStatus();
}

// How far a result may be off for its type, as a share of the largest.
double ToleranceOf(DType dtype, bool rounds_to_tf32) {
  if (dtype == DType::kScaledE4M3) return 0x1p-3;
  if (dtype == DType::kBf16) return 0x1p-6;
  // A device may round such factors otherwise, or not at all.
  if (rounds_to_tf32) return 0x1p-8;
  return IsNarrow(dtype) ? 0x1p-9 : 0;
}

absl::Status CheckClose(const HostTensor& got, const HostTensor& want, double roundings,
                        double slack) {
  double largest = 0;
  for (const float value : want.values) {
    if (std::isfinite(value)) largest = std::max<double>(largest, std::abs(value));
  }
  const double tolerance = (roundings * std::numeric_limits<float>::epsilon() + slack) * largest;
  const bool exact = roundings == 0 || want.type.dtype == DType::kI32;
  for (size_t i = 0; i < want.values.size(); ++i) {
    const float actual = got.values[i];
    const float expected = want.values[i];
    const bool right = std::isnan(expected) ? std::isnan(actual)
                       : exact ? std::bit_cast<int32_t>(actual) == std::bit_cast<int32_t>(expected)
                               : std::abs(double{actual} - expected) <= tolerance;
    if (!right) return Mismatch("element ", i, " is ", actual, ", and should be ", expected);
  }
  return absl::OkStatus();
}

struct LaunchOptions {
  int branches = 2;
  bool in_place = false;
};

absl::StatusOr<HostTensors> Run(Backend& backend, const Call& call, LaunchOptions how = {}) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Kernel> kernel, backend.Compile(call.op, call.types));
  const Types& types = call.types.outputs;
  GuardedMemory memory;
  std::vector<Range> read;
  std::vector<Range> written;
  read.reserve(call.inputs.size());
  for (const HostTensor& input : call.inputs)
    read.push_back(memory.Append(input.type, input.values));
  written.reserve(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    written.push_back(call.initial.empty() ? memory.Append(types[i])
                                           : memory.Append(types[i], call.initial[i].values));
  }
  if (how.in_place) written[0] = read[0];
  written.push_back(memory.Append({{CeilDiv(kernel->workspace_bytes(), 4)}}));

  std::vector<std::unique_ptr<Buffer>> buffers;
  Stage stage;
  for (int branch = 0; branch < how.branches; ++branch) {
    ASSIGN_OR_RETURN(buffers.emplace_back(), backend.Allocate(std::ssize(memory.words) * 4));
    const Address base = buffers.back()->address();
    RETURN_IF_ERROR(backend.Upload(BytesOf(memory.words), base));
    Operands operands = {.workspace = base + written.back().begin * 4};
    for (const Range range : read) operands.inputs.push_back(base + range.begin * 4);
    for (const Range range : written) operands.outputs.push_back(base + range.begin * 4);
    operands.outputs.pop_back();
    stage.push_back({Launch{kernel.get(), operands}});
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Recording> recording, backend.Record({stage}));
  RETURN_IF_ERROR(recording->Replay());

  std::vector<HostTensors> results;
  for (const auto& buffer : buffers) {
    std::vector<float> after(memory.words.size());
    RETURN_IF_ERROR(backend.Download(buffer->address(), WritableBytesOf(after)));
    HostTensors& outputs = results.emplace_back();
    for (size_t i = 0; i < written.size(); ++i) {
      const auto [begin, end] = written[i];
      if (i < types.size()) {
        outputs.push_back({types[i], std::vector<float>(types[i].elements())});
        Widen({&after[begin], types[i].dtype}, outputs.back().values);
      }
      std::copy(memory.words.begin() + begin, memory.words.begin() + end, after.begin() + begin);
    }
    if (!SameBits(after, memory.words))
      return Mismatch("it wrote outside its outputs and workspace");
  }
  RETURN_IF_ERROR(CheckSameBits(results.back(), results[0], "between branches"));
  return results[0];
}

absl::Status Compare(Backend& backend, Backend* twin, const Call& call, const HostTensors& want,
                     double roundings, bool repeats) {
  const int branches = repeats ? 2 : 1;
  ASSIGN_OR_RETURN(const HostTensors got, Run(backend, call, {.branches = branches}));
  const bool tf32 = call.op.FactorFormat(call.types, 0) == Format::kTf32;
  for (size_t i = 0; i < want.size(); ++i) {
    RETURN_IF_ERROR(
        At(absl::StrCat("output ", i),
           CheckClose(got[i], want[i], roundings, ToleranceOf(want[i].type.dtype, tf32))));
  }
  if (twin != nullptr && repeats) {
    RETURN_IF_ERROR(CheckSameBits(Run(*twin, call), got, "on more threads"));
  }
  if (!call.op.RunsInPlace(call.types)) return absl::OkStatus();
  return CheckSameBits(Run(backend, call, {.branches = branches, .in_place = true}), got,
                       "in place");
}

void Digest(HostTensor tensor, absl::crc32c_t& digest) {
  if (tensor.type.dtype != DType::kI32)
    std::ranges::replace_if(tensor.values, [](float value) { return std::isnan(value); }, kPoison);
  digest = absl::ExtendCrc32c(
      digest, {reinterpret_cast<const char*>(tensor.values.data()), 4 * tensor.values.size()});
}

}  // namespace

HostTensor RandomTensor(const Shape& shape, uint64_t seed, float low, float high) {
  RandomStream random(seed, 0);
  HostTensor tensor = {{shape}, std::vector<float>(Elements(shape))};
  for (float& value : tensor.values) value = random.Uniform(low, high);
  return tensor;
}

HostTensor IntegerTensor(const Shape& shape, const std::vector<int32_t>& values) {
  HostTensor tensor = {{shape, DType::kI32}};
  for (const int32_t value : values) tensor.values.push_back(std::bit_cast<float>(value));
  return tensor;
}

HostTensor As(DType dtype, HostTensor tensor) {
  tensor.type.dtype = dtype;
  return tensor;
}

HostTensors KernelChecker::Check(const Op& op, const HostTensors& inputs, double roundings,
                                 const HostTensors& initial) {
  std::string name(op.name());
  Types types;
  for (const HostTensor& input : inputs) {
    types.push_back(input.type);
    absl::StrAppend(&name, " ", ToString(input.type.shape));
  }
  const Call call = {op, op.SignatureFor(types).value(), inputs, initial};
  const bool is_sampled = std::has_single_bit(++cases_seen_[op.name()]);
  if ((options_.brief && !is_sampled) || (options_.only_products && !op.IsProduct())) {
    HostTensors zeros;
    for (const TensorType& type : call.types.outputs) {
      zeros.push_back({type, std::vector<float>(type.elements())});
    }
    return zeros;
  }
  ++cases_;
  if (options_.digests) {
    HostTensors got = Run(backend_, call, {.branches = 1}).value();
    for (const HostTensor& output : got) Digest(output, digests_[op.name()]);
    return got;
  }
  HostTensors want = Run(*reference::NewBackend(), call, {.branches = 1}).value();
  if (const absl::Status fault = Compare(backend_, options_.twin, call, want, roundings,
                                         is_sampled || !options_.brief_repeats);
      !fault.ok()) {
    ++faults_[op.name()];
    if (first_faults_.size() < kFaultsShown) first_faults_.push_back(At(name, fault));
  }
  return want;
}

absl::Status KernelChecker::status() const {
  if (first_faults_.empty()) return absl::OkStatus();
  if (first_faults_.size() == 1) return first_faults_[0];
  std::string text;
  for (const absl::Status& fault : first_faults_) absl::StrAppend(&text, fault.message(), "; ");
  int64_t total = 0;
  for (const auto& [op, count] : faults_) total += count;
  absl::StrAppend(&text, "in all, ", total, " of ", cases_, " cases failed (",
                  absl::StrJoin(faults_, ", ", absl::PairFormatter(": ")), ")");
  return {first_faults_[0].code(), text};
}

absl::StatusOr<std::string> DigestsOf(Backend& backend) {
  std::string text;
  for (const auto& [dtype, name] : {std::pair{DType::kF32, "fp32"},
                                    {DType::kBf16, "bf16"},
                                    {DType::kF16, "fp16"},
                                    {DType::kTf32, "tf32"}}) {
    // Those two are the fp32 kernels between casts.
    const bool brief = dtype == DType::kF16 || dtype == DType::kTf32;
    KernelChecker checker(backend, {.dtype = dtype, .brief = brief, .digests = true});
    RETURN_IF_ERROR(checker.CheckAll());
    for (const auto& [op, digest] : checker.digests())
      absl::StrAppend(&text, name, " ", op, " ", digest, "\n");
  }
  return text;
}

}  // namespace lockstep::ops
