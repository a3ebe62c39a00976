// The one source that includes cudnn-frontend, which is slow to compile.

#include <cudnn_frontend.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "ops/cuda/libraries/libraries.h"

namespace lockstep::ops::cuda {

namespace fe = cudnn_frontend;

class Cudnn {
 public:
  Owned<cudnnHandle_t, cudnnDestroy> handle;
  // What the heuristics are told of the GPU.
  std::shared_ptr<fe::DeviceProperties> gpu;
  int capability = 0;
  // By their problems. A model's layers repeat, and attention takes a second to compile.
  std::map<std::string, std::shared_ptr<const LibraryCall>> calls;
};

namespace {

using FeGraph = fe::graph::Graph;
using FeTensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Sizes = std::array<int64_t, 4>;

absl::Status Check(cudnnStatus_t status, std::string_view doing) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("cuDNN failed while ", doing, ": ", cudnnGetErrorString(status)));
}

absl::Status Check(fe::error_t error, std::string_view doing) {
  if (error.is_good()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cuDNN failed while ", doing, ": ", error.get_message()));
}

// The heuristics look at the clocks, which differ between boards of one model. So they are told the
// same clocks for all, and the engines follow from the fingerprint.
absl::Status DescribeGpu(std::string text, Cudnn& cudnn) {
  if (text.empty()) {
    fe::DeviceProperties present;
    int device = 0;
    RETURN_IF_ERROR(cuda::Check(cudaGetDevice(&device), "finding the GPU"));
    RETURN_IF_ERROR(Check(present.set_device_id(device).build(), "querying the GPU"));
    std::vector<uint8_t> bytes;
    RETURN_IF_ERROR(Check(present.serialize(bytes), "querying the GPU"));
    text.assign(bytes.begin(), std::ranges::find(bytes, 0));
  }
  nlohmann::json description = nlohmann::json::parse(text);
  description["smClockRateKHz"] = 1'755'000;
  description["memClockRateKHz"] = 2'619'000;
  cudnn.capability = description.at("deviceVer").get<int>() / 10;
  text = description.dump();
  auto gpu = std::make_shared<fe::DeviceProperties>();
  RETURN_IF_ERROR(Check(gpu->deserialize({text.begin(), text.end()}), "describing the GPU"));
  cudnn.gpu = std::move(gpu);
  return absl::OkStatus();
}

absl::StatusOr<Cudnn*> OpenCudnn(Libraries& libraries) {
  if (libraries.cudnn) return libraries.cudnn.get();
  if (cudnnGetVersion() < 91300)
    return absl::FailedPreconditionError("lockstep needs cuDNN 9.13 or later, and found " +
                                         CudnnVersion());
  auto cudnn = std::make_shared<Cudnn>();
  if (libraries.described_gpu.empty()) {
    cudnnHandle_t handle = nullptr;
    RETURN_IF_ERROR(Check(cudnnCreate(&handle), "starting"));
    cudnn->handle.reset(handle);
  }
  libraries.cudnn = std::move(cudnn);
  return libraries.cudnn.get();
}

fe::DataType_t TypeOf(DType dtype) {
  if (dtype == DType::kBf16) return fe::DataType_t::BFLOAT16;
  return dtype == DType::kF16 ? fe::DataType_t::HALF : fe::DataType_t::FLOAT;
}

// A graph whose tensors are known by their numbers in a problem.
class GraphCall : public LibraryCall {
 public:
  GraphCall(DType dtype, const Cudnn& cudnn) {
    graph_.set_sm_version(cudnn.capability)
        .set_io_data_type(TypeOf(dtype))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  FeGraph& graph() { return graph_; }

  FeTensor Input(int number, const Sizes& sizes, const Sizes& steps) {
    return Place(graph_.tensor(fe::graph::Tensor_attributes()), number, sizes, steps);
  }
  FeTensor List(int number, int64_t size, fe::DataType_t type) {
    FeTensor list = Input(number, {size, 1, 1, 1}, {1, 1, 1, 1});
    list->set_data_type(type);
    return list;
  }
  FeTensor Output(const FeTensor& tensor, int number, const Sizes& sizes, const Sizes& steps) {
    tensor->set_output(true);
    return Place(tensor, number, sizes, steps);
  }

  // Without a handle, for the GPU as it is described.
  absl::Status Lower(const Cudnn& cudnn, cudnnHandle_t handle) {
    if (handle == nullptr) graph_.set_device_properties(cudnn.gpu);
    RETURN_IF_ERROR(Check(graph_.validate(), "checking a graph"));
    return Check(graph_.build_operation_graph(handle), "describing a graph");
  }

  absl::Status Start(Libraries& libraries, std::span<void* const> tensors, void* workspace,
                     cudaStream_t stream) const override try {
    ASSIGN_OR_RETURN(const Cudnn* cudnn, OpenCudnn(libraries));
    RETURN_IF_ERROR(Check(cudnnSetStream(cudnn->handle.get(), stream), "choosing a stream"));
    std::unordered_map<int64_t, void*> by_id;
    for (const int number : numbers_) by_id[number + 1] = tensors[number];
    return Check(graph_.execute(cudnn->handle.get(), by_id, workspace), "launching " + engine);
  } catch (const std::exception& error) {
    return absl::InternalError(
        absl::StrCat("cuDNN failed while launching ", engine, ": ", error.what()));
  }

 private:
  FeTensor Place(const FeTensor& tensor, int number, const Sizes& sizes, const Sizes& steps) {
    tensor->set_uid(number + 1)
        .set_dim({sizes.begin(), sizes.end()})
        .set_stride({steps.begin(), steps.end()});
    numbers_.push_back(number);
    return tensor;
  }

  FeGraph graph_;
  std::vector<int> numbers_;
};

struct EngineRule {
  std::vector<fe::NumericalNote_t> banned = {fe::NumericalNote_t::NONDETERMINISTIC,
                                             fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION};
  std::vector<fe::BehaviorNote_t> banned_behaviour;
};

// The front end passes cuDNN's status on only as text.
bool Mentions(const absl::Status& status, cudnnStatus_t cause) {
  return absl::StrContains(status.message(), cudnnGetErrorString(cause));
}

// cuDNN's "not supported" also covers these, which are faults of the machine and not of an engine.
bool IsFaultOfMachine(const absl::Status& status) {
  return std::ranges::any_of(
      std::array{CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE,
                 CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
                 CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
                 CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
                 CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED, CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH,
                 CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED,
                 CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
                 CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED,
                 CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER},
      std::bind_front(Mentions, status));
}

// Gives `graph` the engine that has this place in the heuristics' ranking, if the rule allows it.
absl::Status TryEngine(const FeGraph& ranking, int64_t place, const EngineRule& rule, bool has_gpu,
                       GraphCall& call) {
  FeGraph& graph = call.graph();
  int64_t id = 0;
  std::unordered_map<fe::KnobType_t, int64_t> knobs;
  RETURN_IF_ERROR(
      Check(ranking.get_engine_and_knobs_at_index(place, id, knobs), "naming an engine"));
  RETURN_IF_ERROR(Check(graph.create_execution_plan(id, knobs), "choosing an engine"));
  graph.deselect_numeric_notes(rule.banned).deselect_behavior_notes(rule.banned_behaviour);
  const int64_t last = graph.get_execution_plan_count() - 1;
  RETURN_IF_ERROR(Check(graph.get_plan_name_at_index(last, call.engine), "naming an engine"));
  const absl::Status built = Check(graph.build_plan_at_index(last), "planning");
  // Without a GPU, what is compiled at run time gets as far as being loaded.
  if (!has_gpu && Mentions(built, CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER))
    return absl::OkStatus();
  RETURN_IF_ERROR(built);
  RETURN_IF_ERROR(Check(graph.build_plans(), "planning"));
  return Check(graph.get_workspace_size(call.workspace_bytes), "planning");
}

// Takes the first engine in the heuristics' order that the rule allows. Nothing is timed.
Planned PlanGraph(const std::string& key, DType dtype,
                  const std::function<void(GraphCall&)>& describe, const EngineRule& rule,
                  Libraries& libraries) try {
  ASSIGN_OR_RETURN(Cudnn * cudnn, OpenCudnn(libraries));
  std::shared_ptr<const LibraryCall>& known =
      cudnn->calls[absl::StrCat(static_cast<int>(dtype), " ", key)];
  if (known) return known;
  if (!cudnn->gpu) {
    RETURN_IF_ERROR(DescribeGpu(libraries.described_gpu, *cudnn));
  }
  GraphCall ranking(dtype, *cudnn);
  describe(ranking);
  RETURN_IF_ERROR(ranking.Lower(*cudnn, nullptr));
  RETURN_IF_ERROR(
      Check(ranking.graph().create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}),
            "asking its heuristics"));
  absl::Status refusal;
  for (int64_t place = 0; place < ranking.graph().get_execution_plan_count(); ++place) {
    const auto call = std::make_shared<GraphCall>(dtype, *cudnn);
    describe(*call);
    RETURN_IF_ERROR(call->Lower(*cudnn, cudnn->handle.get()));
    refusal = TryEngine(ranking.graph(), place, rule, cudnn->handle != nullptr, *call);
    if (refusal.ok()) return known = call;
    if (IsFaultOfMachine(refusal)) return refusal;
  }
  return absl::UnimplementedError(
      absl::StrCat("cuDNN has no deterministic engine for it; ", refusal.message()));
} catch (const std::exception& error) {
  return absl::InternalError(absl::StrCat("cuDNN failed while planning: ", error.what()));
}

template <class Attributes>
Attributes Sliding(const Window& window) {
  Attributes attributes;
  attributes.set_padding({window.padding.height, window.padding.width})
      .set_stride({window.stride.height, window.stride.width})
      .set_dilation({window.dilation.height, window.dilation.width});
  return attributes;
}

void DescribeConvolution(const ConvolutionProblem& problem, GraphCall& call) {
  using enum ConvolutionProblem::Tensor;
  const Geometry& g = problem.geometry;
  const std::array<Sizes, kTensors> sizes = {
      Sizes{g.samples, g.input_channels, g.input.height, g.input.width},
      Sizes{g.output_channels, g.input_channels / g.groups, g.window.kernel.height,
            g.window.kernel.width},
      Sizes{g.samples, g.output_channels, g.output.height, g.output.width}};
  const auto steps = [&](int number) {
    const auto [count, channels, height, width] = sizes[number];
    return Sizes{height * width * channels, 1, width * channels, channels};
  };
  std::array<FeTensor, kTensors> in;
  for (int number = 0; number < kTensors; ++number) {
    if (number != problem.result) in[number] = call.Input(number, sizes[number], steps(number));
  }
  FeGraph& graph = call.graph();
  const FeTensor result =
      problem.result == kY ? graph.conv_fprop(in[kX], in[kWeight],
                                              Sliding<fe::graph::Conv_fprop_attributes>(g.window))
      : problem.result == kX
          ? graph.conv_dgrad(in[kY], in[kWeight],
                             Sliding<fe::graph::Conv_dgrad_attributes>(g.window))
          : graph.conv_wgrad(in[kY], in[kX], Sliding<fe::graph::Conv_wgrad_attributes>(g.window));
  call.Output(result, problem.result, sizes[problem.result], steps(problem.result));
}

// What the forward pass and the gradient must agree on.
template <class Attributes>
Attributes Masking(const AttentionProblem& problem, GraphCall& call) {
  using enum AttentionProblem::Tensor;
  Attributes attributes;
  attributes.set_attn_scale(problem.scale);
  if (problem.bias)
    attributes.set_bias(call.Input(kBias, problem.bias->sizes, problem.bias->steps));
  if (problem.causal)
    attributes.set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT)
        .set_diagonal_band_right_bound(0);
  if (problem.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(problem.window));
  if (problem.dropout > 0) {
    const FeTensor seed = call.List(kSeed, 1, fe::DataType_t::INT64);
    attributes.set_dropout(problem.dropout, seed, call.List(kOffset, 1, fe::DataType_t::INT64));
  }
  if (problem.has_lengths) {
    const int64_t batch = problem.views[kQ].sizes[0];
    attributes.set_padding_mask(true).set_seq_len_q(
        call.List(kQueryLengths, batch, fe::DataType_t::INT32));
    attributes.set_seq_len_kv(call.List(kKeyLengths, batch, fe::DataType_t::INT32));
  }
  return attributes;
}

void DescribeAttention(const AttentionProblem& problem, GraphCall& call) {
  using enum AttentionProblem::Tensor;
  const auto [batch, heads, queries, width] = problem.views[kQ].sizes;
  // Makes an input, or places a result.
  const auto part = [&](int number, const FeTensor& result = nullptr) {
    const auto& [sizes, steps] = problem.views[number];
    FeTensor tensor =
        result ? call.Output(result, number, sizes, steps) : call.Input(number, sizes, steps);
    if (problem.ragged_tokens > 0)
      tensor->set_ragged_offset(call.List(kStarts + number, batch + 1, fe::DataType_t::INT32));
    return tensor;
  };
  const Sizes rows = {batch, heads, queries, 1};
  const Sizes row_steps = {heads * queries, queries, 1, 1};
  const std::array in = {part(kQ), part(kK), part(kV)};
  if (!problem.backward) {
    auto attributes = Masking<fe::graph::SDPA_attributes>(problem, call);
    // Without them, another engine may draw other numbers for dropout.
    attributes.set_generate_stats(true);
    const auto [y, statistics] = call.graph().sdpa(in[kQ], in[kK], in[kV], attributes);
    part(kY, y);
    call.Output(statistics, kStatistics, rows, row_steps)->set_data_type(fe::DataType_t::FLOAT);
    return;
  }
  auto attributes = Masking<fe::graph::SDPA_backward_attributes>(problem, call);
  attributes.set_deterministic_algorithm(true);
  if (problem.ragged_tokens > 0)
    attributes.set_max_total_seq_len_q(problem.ragged_tokens)
        .set_max_total_seq_len_kv(problem.ragged_tokens);
  const std::array found = {part(kY), part(kDy), call.Input(kStatistics, rows, row_steps)};
  found[2]->set_data_type(fe::DataType_t::FLOAT);
  const auto gradients =
      call.graph().sdpa_backward(in[kQ], in[kK], in[kV], found[0], found[1], found[2], attributes);
  for (int i = 0; i < 3; ++i) part(kDq + i, gradients[i]);
}

std::string KeyOf(const ConvolutionProblem& problem) {
  const auto words = std::bit_cast<std::array<int64_t, sizeof(Geometry) / 8>>(problem.geometry);
  return absl::StrCat("convolution ", problem.result, " ", absl::StrJoin(words, " "));
}

std::string KeyOf(const AttentionProblem& problem) {
  const auto& [dtype, backward, views, bias, scale, dropout, causal, window, has_lengths,
               ragged_tokens] = problem;
  std::string key = absl::StrFormat("attention %v %a %a %v %d %v %d", backward, scale, dropout,
                                    causal, window, has_lengths, ragged_tokens);
  const auto add = [&](const AttentionProblem::View& view) {
    absl::StrAppend(&key, " ", absl::StrJoin(view.sizes, ","), " ", absl::StrJoin(view.steps, ","));
  };
  // The forward pass has no gradients.
  std::for_each_n(views.begin(), backward ? views.size() : size_t{AttentionProblem::kDy}, add);
  if (bias) add(*bias);
  return key;
}

}  // namespace

Planned PlanCall(const ConvolutionProblem& problem, Libraries& libraries) {
  using enum fe::NumericalNote_t;
  // PyTorch has found one of those that are compiled at run time not to repeat.
  EngineRule rule = {.banned_behaviour = {fe::BehaviorNote_t::RUNTIME_COMPILATION}};
  // The first two round much more than plain products do.
  rule.banned.insert(rule.banned.end(), {FFT, WINOGRAD, DOWN_CONVERT_INPUTS});
  // On fp32 tensors, tensor cores mean TF32.
  if (problem.dtype == DType::kF32) rule.banned.push_back(TENSOR_CORE);
  return PlanGraph(KeyOf(problem), problem.dtype, std::bind_front(DescribeConvolution, problem),
                   rule, libraries);
}

Planned PlanCall(const AttentionProblem& problem, Libraries& libraries) {
  // Transformer Engine has found earlier ones to fault on these, within a CUDA graph.
  if (cudnnGetVersion() < 91500 && problem.views[AttentionProblem::kK].sizes[2] > 1024 &&
      (!problem.causal || problem.has_lengths))
    return absl::FailedPreconditionError(
        "over 1,024 tokens need cuDNN 9.15 or later, and this is " + CudnnVersion());
  return PlanGraph(KeyOf(problem), problem.dtype, std::bind_front(DescribeAttention, problem), {},
                   libraries);
}

std::string CudnnVersion() {
  const size_t version = cudnnGetVersion();
  return absl::StrCat("cuDNN ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace lockstep::ops::cuda
