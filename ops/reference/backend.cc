#include "ops/reference/backend.h"

#include <functional>
#include <list>
#include <utility>

#include "ops/host_backend.h"
#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

struct PlainKernel : Kernel {
  int64_t workspace_bytes() const override { return 0; }

  std::function<void(const Operands&)> run;
};

// Calls run(operands) with an fp32 copy in place of each operand that has another format.
void ThroughFloats(const Op& op, const Signature& types, const Operands& at,
                   const std::function<void(const Operands&)>& run) {
  Operands floats = at;
  std::list<std::vector<float>> copies;
  const auto widen = [&](const TensorType& type, Address& address) {
    const std::span<float> copy = copies.emplace_back(type.elements());
    Widen({address.As<void>(), type.dtype}, copy);
    address = Address(copy.data());
    return copy;
  };
  for (size_t i = 0; i < types.inputs.size(); ++i) {
    const std::optional<Format> format = FactorFormat(op, types, i);
    if (!format && !IsNarrow(types.inputs[i].dtype)) continue;
    const std::span<float> copy = widen(types.inputs[i], floats.inputs[i]);
    if (format) RoundTo(*format, ScaleFor(*format, copy), copy);
  }
  // An update reads its outputs too.
  for (size_t i = 0; i < types.outputs.size(); ++i) {
    if (IsNarrow(types.outputs[i].dtype)) widen(types.outputs[i], floats.outputs[i]);
  }
  run(floats);
  for (size_t i = 0; i < types.outputs.size(); ++i) {
    const TensorType& type = types.outputs[i];
    if (!IsNarrow(type.dtype)) continue;
    Narrow(std::span(floats.output(i), type.elements()), {at.output(i), type.dtype});
  }
}

class PlainRecording : public Recording {
 public:
  explicit PlainRecording(Program program) : program_(std::move(program)) {}

  absl::Status Replay() override {
    Tracer off;
    return Trace(off);
  }

  absl::Status Trace(Tracer& tracer) override {
    const FlushDenormals flush;
    for (const Stage& stage : program_) {
      for (const Branch& branch : stage) {
        for (const Launch& launch : branch) {
          const Instant begin = Now();
          static_cast<const PlainKernel*>(launch.kernel)->run(launch.operands);
          tracer.Add(launch.kernel->SpanOf("thread", 0, begin, Now()));
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  Program program_;
};

class PlainBackend : public HostBackend {
 public:
  std::string fingerprint() const override { return "reference"; }
  int parallel_branches() const override { return 1; }

  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const Op& op,
                                                  const Signature& signature) override {
    auto kernel = std::make_unique<PlainKernel>();
    std::visit(
        [&]<class T>(const T& it) {
          if constexpr (!std::is_same_v<T, Reshape>) {
            kernel->run = [it, signature](const Operands& at) {
              ThroughFloats(it, signature, at,
                            [&](const Operands& wide) { Run(it, signature, wide); });
            };
          }
        },
        op);
    if (!kernel->run) return absl::InternalError("a reshape has no kernel");
    return kernel;
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(Program program) override {
    return std::make_unique<PlainRecording>(std::move(program));
  }
};

}  // namespace

std::unique_ptr<Backend> NewBackend() { return std::make_unique<PlainBackend>(); }

}  // namespace lockstep::ops::reference
