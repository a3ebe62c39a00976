#include "ops/cpu/conv/onednn.h"

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "ops/cpu/runtime/rows.h"

// Declared here so that the build needs the OpenMP runtime but not its compiler support.
extern "C" void omp_set_num_threads(int threads);  // NOLINT(readability-identifier-naming)

namespace lockstep::ops::cpu {
namespace {

using Description = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& Engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

// The thread count is a setting of each calling thread.
const dnnl::stream& SingleThreadedStream() {
  thread_local const dnnl::stream stream = [] {
    omp_set_num_threads(1);
    return dnnl::stream(Engine());
  }();
  return stream;
}

// A primitive that many threads can run at once on memory of their own.
class SharedPrimitive {
 public:
  struct Argument {
    int name;
    Description description;
  };

  SharedPrimitive(dnnl::primitive primitive, std::vector<Argument> arguments)
      : primitive_(std::move(primitive)), arguments_(std::move(arguments)) {}

  // Takes a pointer for each argument.
  void Run(std::initializer_list<const float*> pointers) {
    std::unique_ptr<Binding> binding = Borrow();
    for (size_t i = 0; i < arguments_.size(); ++i) {
      binding->memories[i].set_data_handle(const_cast<float*>(pointers.begin()[i]));
    }
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(primitive_.get(), SingleThreadedStream().get(),
                               static_cast<int>(arguments_.size()), binding->arguments.data()),
        "a oneDNN primitive failed");
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(binding));
  }

 private:
  // Memory objects are costly to create, so they are kept and pointed elsewhere.
  struct Binding {
    std::vector<dnnl::memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;
  };

  std::unique_ptr<Binding> Borrow() {
    const std::scoped_lock lock(mutex_);
    if (!idle_.empty()) {
      std::unique_ptr<Binding> binding = std::move(idle_.back());
      idle_.pop_back();
      return binding;
    }
    auto binding = std::make_unique<Binding>();
    for (const auto& [name, description] : arguments_) {
      binding->memories.emplace_back(description, Engine(), nullptr);
      binding->arguments.push_back({name, binding->memories.back().get()});
    }
    return binding;
  }

  const dnnl::primitive primitive_;
  const std::vector<Argument> arguments_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Binding>> idle_;
};

int64_t Floats(const Description& description) {
  return WholeLines(CeilDiv(static_cast<int64_t>(description.get_size()), 4));
}

// One image's convolution, in oneDNN's terms.
struct Problem {
  Problem(const Geometry& g, DType dtype)
      : input({1, g.input_channels, g.input.height, g.input.width}, kFloat, Format::nhwc),
        output({1, g.output_channels, g.output.height, g.output.width}, kFloat, Format::nhwc),
        weight({g.output_channels, g.input_channels, g.window.kernel.height, g.window.kernel.width},
               kFloat, Format::ohwi),
        any_weight(weight.get_dims(), kFloat, Format::any),
        stride{g.window.stride.height, g.window.stride.width},
        gaps{g.window.dilation.height - 1, g.window.dilation.width - 1},
        padding{g.window.padding.height, g.window.padding.width} {
    SingleThreadedStream();
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dtype == DType::kBf16  ? dnnl::fpmath_mode::bf16
                               : dtype == DType::kF16 ? dnnl::fpmath_mode::f16
                                                      : dnnl::fpmath_mode::strict);
  }

  dnnl::convolution_forward::primitive_desc Forward(const Description& bias) const {
    return {Engine(),
            dnnl::prop_kind::forward_training,
            dnnl::algorithm::convolution_direct,
            input,
            any_weight,
            bias,
            output,
            stride,
            gaps,
            padding,
            padding,
            attributes};
  }

  // Rearranges our weight into the layout that a primitive asked for.
  std::shared_ptr<SharedPrimitive> WeightReorder(const Description& wanted) const {
    const dnnl::reorder::primitive_desc reorder(Engine(), weight, Engine(), wanted);
    return std::make_shared<SharedPrimitive>(
        dnnl::reorder(reorder),
        std::vector<SharedPrimitive::Argument>{{DNNL_ARG_FROM, weight}, {DNNL_ARG_TO, wanted}});
  }

  Description input;
  Description output;
  Description weight;
  Description any_weight;
  dnnl::memory::dims stride;
  dnnl::memory::dims gaps;
  dnnl::memory::dims padding;
  dnnl::primitive_attr attributes;
};

absl::Status Refusal(const dnnl::error& error) {
  return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
}

}  // namespace

bool HasNativeProducts(DType dtype) {
  const auto wanted = static_cast<uint32_t>(
      dtype == DType::kF16 ? dnnl::cpu_isa::avx512_core_amx_fp16 : dnnl::cpu_isa::avx512_core_amx);
  const auto present = static_cast<uint32_t>(dnnl::get_effective_cpu_isa());
  return (dtype == DType::kBf16 || dtype == DType::kF16) && (present & wanted) == wanted;
}

Built OneDnnForward(const Geometry& g, DType dtype, bool bias, bool relu) try {
  const Problem problem(g, dtype);
  const auto plan =
      problem.Forward(bias ? Description({g.output_channels}, kFloat, Format::a) : Description());
  std::vector<SharedPrimitive::Argument> arguments = {
      {DNNL_ARG_SRC, problem.input},
      {DNNL_ARG_WEIGHTS, plan.weights_desc()},
      {DNNL_ARG_DST, problem.output},
      {DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc()}};
  if (bias) arguments.push_back({DNNL_ARG_BIAS, plan.bias_desc()});
  const auto convolve =
      std::make_shared<SharedPrimitive>(dnnl::convolution_forward(plan), std::move(arguments));
  const auto reorder = problem.WeightReorder(plan.weights_desc());

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const auto* weight = at.workspace.As<float>();
    reorder->Run({at.input(1), weight});
    tiles.ForEach(g.samples, [&](int64_t sample, float* scratch) {
      float* y = at.output(0) + sample * g.output_size();
      convolve->Run({at.input(0) + sample * g.input_size(), weight, y, scratch, at.input(2)});
      // oneDNN's own ReLU turns NaN into zero.
      if (relu) RectifyInPlace(y, g.output_size());
    });
  };
  return TiledKernel{Floats(plan.weights_desc()), Floats(plan.scratchpad_desc()), run};
} catch (const dnnl::error& error) {
  return Refusal(error);
}

Built OneDnnInputGrad(const Geometry& g, DType dtype) try {
  const Problem problem(g, dtype);
  const dnnl::convolution_backward_data::primitive_desc plan(
      Engine(), dnnl::algorithm::convolution_direct, problem.input, problem.any_weight,
      problem.output, problem.stride, problem.gaps, problem.padding, problem.padding,
      problem.Forward({}), problem.attributes);
  const auto convolve = std::make_shared<SharedPrimitive>(
      dnnl::convolution_backward_data(plan),
      std::vector<SharedPrimitive::Argument>{{DNNL_ARG_DIFF_DST, problem.output},
                                             {DNNL_ARG_WEIGHTS, plan.weights_desc()},
                                             {DNNL_ARG_DIFF_SRC, problem.input},
                                             {DNNL_ARG_SCRATCHPAD, plan.scratchpad_desc()}});
  const auto reorder = problem.WeightReorder(plan.weights_desc());

  const auto run = [=](const Operands& at, const Tiles& tiles) {
    const auto* weight = at.workspace.As<float>();
    reorder->Run({at.input(1), weight});
    tiles.ForEach(g.samples, [&](int64_t sample, float* scratch) {
      convolve->Run({at.input(0) + sample * g.output_size(), weight,
                     at.output(0) + sample * g.input_size(), scratch});
    });
  };
  return TiledKernel{Floats(plan.weights_desc()), Floats(plan.scratchpad_desc()), run};
} catch (const dnnl::error& error) {
  return Refusal(error);
}

std::string OneDnnName() {
  const dnnl::version_t* version = dnnl::version();
  return absl::StrCat("oneDNN ", version->major, ".", version->minor, ".", version->patch, "/",
                      absl::Hex(static_cast<uint32_t>(dnnl::get_effective_cpu_isa())));
}

}  // namespace lockstep::ops::cpu
