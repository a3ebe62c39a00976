#include "ops/cuda/nccl_group.h"

#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <future>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "ops/cuda/kernels/convert.h"
#include "ops/cuda/libraries/nccl.h"

namespace lockstep::ops::cuda {
namespace {

absl::Status CheckNccl(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("NCCL failed: ", LoadNccl()->get_error_string(result),
                                         "; NCCL_DEBUG=WARN says more"));
}

// Nothing here is captured in a graph, since a communicator cannot be aborted while one refers to
// it.
class NcclGroup : public Collectives {
 public:
  NcclGroup(Queue& queue, Membership member) : queue_(queue), me_(std::move(member)) {}
  NcclGroup(const NcclGroup&) = delete;
  // An orderly end would wait for peers.
  ~NcclGroup() override { Abort(); }

  absl::Status Connect() {
    ncclUniqueId id = {};
    if (me_.unique_id.size() != sizeof id)
      return absl::InternalError("the NCCL unique id is malformed");
    std::memcpy(&id, me_.unique_id.data(), sizeof id);
    RETURN_IF_ERROR(queue_.Enter());
    ASSIGN_OR_RETURN(stream_, NewStream(/*urgent=*/true));
    ASSIGN_OR_RETURN(event_, NewEvent());
    ASSIGN_OR_RETURN(trial_, NewDeviceMemory(2 * kTrialFloats * size() * 4));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    // Many ranks on many machines take a while to find their topology.
    timeout_ = std::max<Duration>(me_.timeout, std::chrono::minutes(2));
    RETURN_IF_ERROR(AbortOnError(
        CheckNccl(LoadNccl()->init_rank(&communicator_, size(), id, rank(), &config))));
    RETURN_IF_ERROR(AwaitCalls());
    RETURN_IF_ERROR(WarmUp());
    timeout_ = kLongestWait;
    return absl::OkStatus();
  }

  int rank() const override { return me_.rank; }
  int size() const override { return me_.size; }
  std::string transport() const override { return "nccl"; }
  bool uses_network() const override { return false; }
  bool on_device() const override { return true; }

  absl::Status StartAllToAll(const float* from, std::span<const Range> sent, float* to,
                             std::span<const Range> received) override {
    return Start([&]() -> absl::Status {
      RETURN_IF_ERROR(CheckNccl(LoadNccl()->group_start()));
      absl::Status status;
      for (int peer = 0; peer < size() && status.ok(); ++peer) {
        status = SendAndReceive(peer, from, sent[peer], to, received[peer]);
      }
      status.Update(CheckNccl(LoadNccl()->group_end()));
      return status;
    });
  }

  absl::Status StartBroadcast(std::span<float> values, int root) override {
    return Start([&] {
      return CheckNccl(LoadNccl()->broadcast(values.data(), values.data(), values.size(), ncclFloat,
                                             root, communicator_, stream_.get()));
    });
  }

  absl::Status StartSum(std::span<float> values) override {
    return Start([&] {
      return CheckNccl(LoadNccl()->all_reduce(values.data(), values.data(), values.size(),
                                              ncclFloat, ncclSum, communicator_, stream_.get()));
    });
  }

  absl::Status Add(Numbers a, Numbers b, Numbers to, int64_t count) override {
    // Kernels count with int.
    constexpr int64_t kAtOnce = 1 << 30;
    return Start([&]() -> absl::Status {
      for (int64_t begin = 0; begin < count; begin += kAtOnce) {
        LaunchContext context = {.stream = stream_.get(), .count = 1};
        context.branches.at[0] = {{a.From(begin).As<float>(), b.From(begin).As<float>()},
                                  {to.From(begin).As<float>()}};
        const Conversion conversion = {static_cast<int>(std::min(kAtOnce, count - begin)), a.dtype,
                                       to.dtype, b.data != nullptr, b.dtype};
        RETURN_IF_ERROR(Check(StartConversion(conversion, context), "adding"));
      }
      return absl::OkStatus();
    });
  }

  absl::StatusOr<bool> Poll() override {
    RETURN_IF_ERROR(status_);
    RETURN_IF_ERROR(AbortOnError(queue_.Enter()));
    const cudaError_t state = cudaStreamQuery(stream_.get());
    // After the stream, since a failure can end an operation early.
    RETURN_IF_ERROR(AbortOnError(CallsAreDone().status()));
    if (state == cudaSuccess) return true;
    RETURN_IF_ERROR(AbortOnError(
        state == cudaErrorNotReady ? CheckDeadline() : Check(state, "exchanging gradients")));
    return false;
  }

 private:
  static constexpr int64_t kTrialFloats = 1024;

  // Opens the nearest connections, and loads our kernel, while there is still a short deadline.
  absl::Status WarmUp() {
    const int64_t floats = kTrialFloats * size();
    auto* memory = reinterpret_cast<float*>(trial_.get());
    std::vector<float> values(floats);
    std::iota(values.begin(), values.end(), 0);
    const std::vector<Range> parts = PartsOfNeighbours(kTrialFloats);
    RETURN_IF_ERROR(queue_.Upload(BytesOf(values), Address(memory)));
    RETURN_IF_ERROR(Add({memory}, {memory}, {memory}, floats));
    RETURN_IF_ERROR(StartAllToAll(memory, parts, memory + floats, parts));
    RETURN_IF_ERROR(Wait());
    RETURN_IF_ERROR(queue_.Download(Address(memory + floats), WritableBytesOf(values)));
    for (int64_t i = 0; i < floats; ++i) {
      if (parts[i / kTrialFloats].size() == 0) continue;
      if (values[i] == static_cast<float>(2 * (rank() * kTrialFloats + i % kTrialFloats))) continue;
      return absl::DataLossError("NCCL garbles messages");
    }
    return absl::OkStatus();
  }

  absl::Status SendAndReceive(int peer, const float* from, Range sent, float* to, Range received) {
    if (sent.size() > 0) {
      RETURN_IF_ERROR(CheckNccl(LoadNccl()->send(from + sent.begin, sent.size(), ncclFloat, peer,
                                                 communicator_, stream_.get())));
    }
    if (received.size() == 0) return absl::OkStatus();
    return CheckNccl(LoadNccl()->receive(to + received.begin, received.size(), ncclFloat, peer,
                                         communicator_, stream_.get()));
  }

  template <class Calls>
  absl::Status Start(const Calls& calls) {
    RETURN_IF_ERROR(status_);
    RETURN_IF_ERROR(AbortOnError(queue_.MakeStreamWait(event_, stream_)));
    RETURN_IF_ERROR(AbortOnError(calls()));
    return AwaitCalls();
  }

  absl::StatusOr<bool> CallsAreDone() const {
    ncclResult_t state = ncclSuccess;
    RETURN_IF_ERROR(CheckNccl(LoadNccl()->get_async_error(communicator_, &state)));
    RETURN_IF_ERROR(CheckNccl(state));
    return state == ncclSuccess;
  }

  // Until they are in the stream, which nothing may touch before.
  absl::Status AwaitCalls() {
    waiting_since_ = Now();
    while (true) {
      const absl::StatusOr<bool> done = CallsAreDone();
      if (done.value_or(false)) return absl::OkStatus();
      RETURN_IF_ERROR(AbortOnError(done.ok() ? CheckDeadline() : done.status()));
      if (Now() - waiting_since_ < std::chrono::milliseconds(5)) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
    }
  }

  // NCCL itself would wait for a dead peer for ever.
  absl::Status CheckDeadline() const {
    if (me_.stop.stop_requested()) return absl::AbortedError("the wait for peers was called off");
    if (Now() - waiting_since_ < timeout_) return absl::OkStatus();
    return absl::AbortedError("NCCL did not hear from a peer in time");
  }

  absl::Status AbortOnError(const absl::Status& status) {
    status_.Update(status);
    if (!status_.ok()) Abort();
    return status_;
  }

  // If that hangs, so would all else on this GPU. The worker replaces a trainer that exits.
  void Abort() {
    if (communicator_ == nullptr) return;
    std::promise<void> aborted;
    const std::jthread watchdog([done = aborted.get_future()] {
      if (done.wait_for(std::chrono::minutes(1)) == std::future_status::ready) return;
      std::fputs("NCCL did not let go of the GPU within a minute\n", stderr);
      _exit(1);
    });
    queue_.Enter().IgnoreError();
    LoadNccl()->abort(std::exchange(communicator_, nullptr));
    // What was queued behind the aborted operations still writes to its buffers.
    cudaStreamSynchronize(stream_.get());
    aborted.set_value();
  }

  Queue& queue_;
  const Membership me_;
  Stream stream_;
  Event event_;
  DeviceMemory trial_;
  ncclComm_t communicator_ = nullptr;
  Duration timeout_{};
  Instant waiting_since_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::string> NewNcclUniqueId() {
  RETURN_IF_ERROR(LoadNccl().status());
  ncclUniqueId id = {};
  RETURN_IF_ERROR(CheckNccl(LoadNccl()->get_unique_id(&id)));
  return std::string(id.internal, sizeof id.internal);
}

absl::StatusOr<std::unique_ptr<Collectives>> NewNcclGroup(Queue& queue, const Membership& member) {
  RETURN_IF_ERROR(LoadNccl().status());
  auto group = std::make_unique<NcclGroup>(queue, member);
  RETURN_IF_ERROR(group->Connect());
  return group;
}

std::string NcclVersion() {
  if (!LoadNccl().ok()) return "no NCCL";
  int version = 0;
  LoadNccl()->get_version(&version);
  return absl::StrCat("NCCL ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace lockstep::ops::cuda
