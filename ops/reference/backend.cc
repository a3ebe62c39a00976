#include "ops/reference/backend.h"

#include <functional>
#include <list>
#include <utility>

#include "ops/core/host_backend.h"
#include "ops/defs/all.h"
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
    const std::optional<Format> format = op.FactorFormat(types, i);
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
    kernel->run = [op, signature](const Operands& at) {
      ThroughFloats(op, signature, at, [&](const Operands& wide) { RunAny(op, signature, wide); });
    };
    return kernel;
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(Program program) override {
    return std::make_unique<PlainRecording>(std::move(program));
  }
};

}  // namespace

void RunAny(const Op& op, const Signature& types, const Operands& at) {
  Visit(op, [&](const auto& it) { Run(it, types, at); });
}

std::unique_ptr<Backend> NewBackend() { return std::make_unique<PlainBackend>(); }

}  // namespace lockstep::ops::reference
