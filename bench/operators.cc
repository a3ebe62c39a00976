// Times a layer's forward pass and its two backward passes on the CPU.
//
//   operators THREADS SECONDS SHAPE...
//
// A shape is "samples,side,inputs,outputs,kernel,stride", with half the kernel for padding, or for
// a linear layer "samples,inputs,outputs". For each it prints the three mean times in seconds.

#include <algorithm>
#include <iostream>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "base/random.h"
#include "ops/cpu/backend.h"
#include "ops/defs/conv.h"
#include "ops/defs/linear.h"

namespace lockstep::ops {
namespace {

constexpr char kUsage[] = "usage: operators THREADS SECONDS SHAPE...";

// In the order of running, with a bias.
struct Layer {
  Op forward;
  Op weight_grad;
  Op input_grad;
  Shape x;
  Shape weight;
};

absl::StatusOr<Layer> Parse(std::string_view shape) {
  std::vector<int64_t> n;
  for (const std::string_view word : absl::StrSplit(shape, ',')) {
    if (!absl::SimpleAtoi(word, &n.emplace_back()) || n.back() < 1) return BadInput(kUsage);
  }
  if (n.size() == 3) {
    return Layer{Linear{}, LinearWeightGrad{true}, LinearInputGrad{}, {n[0], n[1]}, {n[2], n[1]}};
  }
  if (n.size() != 6) return BadInput(kUsage);
  const Window window = {{n[4], n[4]}, {n[5], n[5]}, {n[4] / 2, n[4] / 2}};
  return Layer{Conv2d{window},
               Conv2dWeightGrad{window, true},
               Conv2dInputGrad{window, {n[1], n[1]}},
               {n[0], n[1], n[1], n[2]},
               {n[3], n[4], n[4], n[2]}};
}

class Passes {
 public:
  struct Tensor {
    TensorType type;
    Address address;
  };

  explicit Passes(int threads) : backend_(cpu::NewBackend(threads)) {}

  absl::StatusOr<Tensor> Random(const Shape& shape) {
    ASSIGN_OR_RETURN(buffers_.emplace_back(), backend_->Allocate(Elements(shape) * 4));
    const Address address = buffers_.back()->address();
    std::generate_n(address.As<float>(), Elements(shape), [&] { return random_.Uniform(-1, 1); });
    return Tensor{{shape}, address};
  }

  // Returns the first output.
  absl::StatusOr<Tensor> Append(const Op& op, const std::vector<Tensor>& inputs) {
    Types types;
    Operands operands;
    for (const Tensor& input : inputs) {
      types.push_back(input.type);
      operands.inputs.push_back(input.address);
    }
    ASSIGN_OR_RETURN(const Signature signature, op.SignatureFor(types));
    for (const TensorType& type : signature.outputs) {
      ASSIGN_OR_RETURN(const Tensor output, Random(type.shape));
      operands.outputs.push_back(output.address);
    }
    ASSIGN_OR_RETURN(kernels_.emplace_back(), backend_->Compile(op, signature));
    ASSIGN_OR_RETURN(buffers_.emplace_back(),
                     backend_->Allocate(kernels_.back()->workspace_bytes()));
    operands.workspace = buffers_.back()->address();
    ASSIGN_OR_RETURN(recordings_.emplace_back(),
                     backend_->Record({{{Launch{kernels_.back().get(), operands}}}}));
    return Tensor{signature.outputs[0], operands.outputs[0]};
  }

  absl::Status PrintTimes(double seconds) {
    for (const auto& recording : recordings_) RETURN_IF_ERROR(recording->Replay());
    std::vector<Duration> totals(recordings_.size());
    int rounds = 0;
    for (const Instant start = Now(); rounds < 2 || Seconds(Now() - start) < seconds; ++rounds) {
      for (size_t i = 0; i < totals.size(); ++i) {
        const Instant before = Now();
        RETURN_IF_ERROR(recordings_[i]->Replay());
        totals[i] += Now() - before;
      }
    }
    for (const Duration total : totals) std::cout << Seconds(total) / rounds << " ";
    std::cout << "\n";
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<Backend> backend_;
  RandomStream random_{1, 0};
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<std::unique_ptr<Recording>> recordings_;
};

absl::Status Measure(const Layer& layer, int threads, double seconds) {
  Passes passes(threads);
  ASSIGN_OR_RETURN(const auto x, passes.Random(layer.x));
  ASSIGN_OR_RETURN(const auto weight, passes.Random(layer.weight));
  ASSIGN_OR_RETURN(const auto bias, passes.Random({layer.weight[0]}));
  ASSIGN_OR_RETURN(const auto y, passes.Append(layer.forward, {x, weight, bias}));
  ASSIGN_OR_RETURN(const auto dy, passes.Random(y.type.shape));
  RETURN_IF_ERROR(passes.Append(layer.weight_grad, {dy, x}).status());
  RETURN_IF_ERROR(passes.Append(layer.input_grad, {dy, weight}).status());
  return passes.PrintTimes(seconds);
}

absl::Status Run(const std::vector<std::string>& arguments) {
  int threads = 0;
  double seconds = 0;
  if (arguments.size() < 3 || !absl::SimpleAtoi(arguments[0], &threads) || threads < 1 ||
      !absl::SimpleAtod(arguments[1], &seconds)) {
    return BadInput(kUsage);
  }
  for (const std::string& shape : std::span(arguments).subspan(2)) {
    ASSIGN_OR_RETURN(const Layer layer, Parse(shape));
    RETURN_IF_ERROR(Measure(layer, threads, seconds));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep::ops

int main(int argc, char** argv) {
  const absl::Status status = lockstep::ops::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
