#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/tracer.h"
#include "ops/core/collectives.h"
#include "ops/core/op.h"

namespace lockstep::ops {

// Tensors start on a multiple of this many bytes, and so do workspaces.
inline constexpr int64_t kAlignment = 256;

// A place in a device's memory. Only that device's back end may read or write through it.
class Address {
 public:
  Address() = default;
  explicit Address(void* pointer) : pointer_(static_cast<std::byte*>(pointer)) {}

  Address operator+(int64_t bytes) const { return Address(pointer_ + bytes); }
  bool operator==(const Address&) const = default;

  template <class T>
  T* As() const {
    return reinterpret_cast<T*>(pointer_);
  }

 private:
  std::byte* pointer_ = nullptr;
};

// Device memory, freed with this object. It starts as zeros.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual Address address() const = 0;
};

class Kernel;
class Uploader;

// Rounds a product's fp32 weight, and lays it out as the product reads it.
struct WeightPacker {
  // From its one input to its one output, which has this many bytes. It needs no workspace.
  std::shared_ptr<const Kernel> kernel;
  int64_t bytes;
  // Packers with the same layout make the same of a weight.
  std::string layout;
};

// An operator made ready for one signature. It holds no state, so branches can share it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  // Scratch memory that each launch needs. Its contents at the start are arbitrary.
  virtual int64_t workspace_bytes() const = 0;
  // If there is one, launches take its output as their input 1.
  virtual const WeightPacker* weight_packer() const { return nullptr; }
  // What a library has chosen for it, which its bits depend on. Empty if it calls none.
  virtual std::string_view engines() const { return {}; }

  // For traces. Whoever compiles the kernel says what it is for.
  void Label(const Op& op, const Signature& signature, Activity activity, std::string layer = "") {
    layer_ = std::move(layer);
    label_ = {.activity = activity, .name = op.name(), .amount = op.Flops(signature)};
  }
  Span SpanOf(std::string_view track, int lane, Instant begin, Instant end) const {
    return {label_.activity, label_.name, layer_, track, lane, begin, end, -1, label_.amount};
  }

 private:
  Span label_{};
  std::string layer_;
};

struct Operands {
  std::vector<Address> inputs;
  std::vector<Address> outputs;
  Address workspace;

  template <class T = float>
  const T* input(size_t index) const {
    return index < inputs.size() ? inputs[index].As<const T>() : nullptr;
  }

  template <class T = float>
  T* output(size_t index) const {
    return index < outputs.size() ? outputs[index].As<T>() : nullptr;
  }
};

struct Launch {
  const Kernel* kernel;
  Operands operands;
};

// A branch runs in order. The branches of a stage write nothing that another touches, and may run
// at once. A stage starts when the one before it is done.
using Branch = std::vector<Launch>;
using Stage = std::vector<Branch>;
using Program = std::vector<Stage>;

// A program made ready to be run many times: on a GPU, a captured graph.
class Recording {
 public:
  virtual ~Recording() = default;
  // Allocates nothing.
  virtual absl::Status Replay() = 0;
  // The same, with a span for each launch. It returns only once they are done.
  virtual absl::Status Trace(Tracer& tracer) = 0;

  // Traces while the process's tracer is on.
  absl::Status ReplayOrTrace() {
    return Tracer::OfProcess().on() ? Trace(Tracer::OfProcess()) : Replay();
  }
};

// A device, seen as one queue: uploads, copies and replays take effect in the order of the calls,
// but may return sooner. Download and Finish wait for the queue, and report its failures.
//
// A kernel's result depends on its operands, its engines() and fingerprint(), and on nothing else:
// not on the number of threads or branches, the addresses, or timing.
//
// One thread at a time may use a back end. It must outlive all that it hands out, and a recording's
// kernels and memory must outlive the recording.
class Backend {
 public:
  virtual ~Backend() = default;

  // The kind of device. Back ends with the same fingerprint give the same bits.
  virtual std::string fingerprint() const = 0;
  // How many branches are worth running at once.
  virtual int parallel_branches() const = 0;
  // Whether kernels can read the host's ordinary memory, which then needs no upload.
  virtual bool reads_host_memory() const { return false; }
  // Whether it has the operators that graphs are rewritten to use on a GPU, such as fused kernels.
  virtual bool is_gpu() const { return false; }
  // Whether its 16-bit convolutions and linear layers also take a weight in fp32. On the host that
  // is so of bf16 alone.
  virtual bool packs_weights() const { return false; }
  // Whether its linear layers, its fused loss and its gathers take their matrix in any narrow type.
  virtual bool widens_weights() const { return false; }
  // How much can still be allocated, roughly.
  virtual int64_t available_bytes() const = 0;
  // What it keeps for the kernels that it has compiled, beside their workspaces.
  virtual int64_t scratch_bytes() const { return 0; }

  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<Kernel>> Compile(const Op& op,
                                                          const Signature& signature) = 0;
  // Where input 1 is a weight, which changes only between steps and so is worth a WeightPacker.
  virtual absl::StatusOr<std::unique_ptr<Kernel>> CompileForWeight(const Op& op,
                                                                   const Signature& signature) {
    return Compile(op, signature);
  }
  virtual absl::StatusOr<std::unique_ptr<Recording>> Record(Program program) = 0;

  // `from` may be reused as soon as this returns.
  virtual absl::Status Upload(std::span<const std::byte> from, Address to) = 0;
  virtual absl::Status Copy(Address from, Address to, int64_t bytes) = 0;
  virtual absl::Status Download(Address from, std::span<std::byte> to) = 0;
  virtual absl::Status Finish() = 0;
  // A faster way in for microbatches, if the device has one.
  virtual Uploader* uploader() { return nullptr; }

  // Devices that exchange data among themselves each have another number here, under 2^52. It is 0
  // for the rest, which need neither of the next two calls.
  virtual int64_t identity() const { return 0; }
  virtual absl::StatusOr<std::string> NewUniqueId() { return absl::UnimplementedError(""); }
  // Returns once all members have reached each other.
  virtual absl::StatusOr<std::unique_ptr<Collectives>> JoinGroup(const Membership& /*member*/) {
    return absl::UnimplementedError("");
  }
};

template <class Container>
std::span<const std::byte> BytesOf(const Container& values) {
  return std::as_bytes(std::span(values));
}

template <class Container>
std::span<std::byte> WritableBytesOf(Container& values) {
  return std::as_writable_bytes(std::span(values));
}

}  // namespace lockstep::ops
