#include <array>
#include <thread>

#include <absl/strings/escaping.h>

#include "base/process.h"
#include "bench/gpu/driver.h"
#include "ops/cuda/loader.h"

namespace lockstep::bench {
namespace {

constexpr std::chrono::minutes kPeerTimeout(1);
// 4 MiB for each rank, which is more than NCCL sends in one piece over a socket.
constexpr int64_t kPartFloats = 1 << 20;
constexpr std::array<Range, 2> kParts = {{{0, kPartFloats}, {kPartFloats, 2 * kPartFloats}}};

// One of two, for one communicator.
class NcclRank {
 public:
  explicit NcclRank(ops::Backend& backend) : backend_(backend) {}

  absl::Status Join(const std::string& unique_id, int rank) {
    ASSIGN_OR_RETURN(buffer_, backend_.Allocate(4 * kPartFloats * 4));
    ASSIGN_OR_RETURN(group_,
                     backend_.JoinGroup({unique_id, rank, 2, kPeerTimeout, stop_.get_token()}));
    return absl::OkStatus();
  }

  // Rank r starts with (r + 1) × Value(i), swaps halves, and then the two add up what they have.
  absl::Status Exchange() {
    const auto value = [](int64_t i) { return static_cast<float>(i % 1021); };
    std::vector<float> values(2 * kPartFloats);
    for (int64_t i = 0; i < 2 * kPartFloats; ++i)
      values[i] = static_cast<float>(group_->rank() + 1) * value(i);
    RETURN_IF_ERROR(backend_.Upload(ops::BytesOf(values), buffer_->address()));
    RETURN_IF_ERROR(
        group_->StartAllToAll(buffer_->address().As<float>(), kParts, received().data(), kParts));
    RETURN_IF_ERROR(group_->StartSum(received()));
    RETURN_IF_ERROR(group_->StartBroadcast(received(), 1));
    RETURN_IF_ERROR(group_->Wait());
    RETURN_IF_ERROR(
        backend_.Download(ops::Address(received().data()), ops::WritableBytesOf(values)));
    for (int64_t i = 0; i < 2 * kPartFloats; ++i) {
      const int64_t sender = i / kPartFloats;
      const float due = static_cast<float>(sender + 1) *
                        (value(i % kPartFloats) + value(i % kPartFloats + kPartFloats));
      if (values[i] == due) continue;
      return absl::DataLossError(
          absl::StrCat("element ", i, " is ", values[i], ", and should be ", due));
    }
    return absl::OkStatus();
  }

  // A sum that the peer does not join is called off, as the coordinator would.
  absl::Status AbortASum() {
    const std::jthread timer([&] {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      stop_.request_stop();
    });
    absl::Status status = group_->StartSum(received());
    if (status.ok()) status = group_->Wait();
    if (absl::IsAborted(status)) return backend_.Finish();
    return absl::InternalError("a sum without its peer ended as " + status.ToString());
  }

 private:
  std::span<float> received() const {
    return {buffer_->address().As<float>() + 2 * kPartFloats, 2 * kPartFloats};
  }

  ops::Backend& backend_;
  std::stop_source stop_;
  std::unique_ptr<ops::Buffer> buffer_;
  std::unique_ptr<ops::Collectives> group_;
};

absl::Status AwaitExchange(const ChildProcess& peer) {
  std::string said;
  for (const Instant deadline = Now() + kPeerTimeout; Now() < deadline;) {
    ASSIGN_OR_RETURN(const std::string more, At("the peer", peer.Read(std::chrono::seconds(1))));
    std::cerr << more;
    said += more;
    if (said.find("exchanged") != std::string::npos) return absl::OkStatus();
  }
  return absl::DeadlineExceededError("the peer has not finished its exchange");
}

// `signal` is what becomes of the peer after a first exchange, or 0.
absl::Status RunGeneration(ops::Backend& backend, ChildProcess::Options options, int signal) {
  ASSIGN_OR_RETURN(const std::string unique_id, backend.NewUniqueId());
  options.arguments.push_back(absl::BytesToHexString(unique_id));
  ASSIGN_OR_RETURN(const auto peer, ChildProcess::Start(std::move(options)));
  NcclRank rank(backend);
  RETURN_IF_ERROR(rank.Join(unique_id, 0));
  RETURN_IF_ERROR(rank.Exchange());
  RETURN_IF_ERROR(AwaitExchange(*peer));
  if (signal == 0) return absl::OkStatus();
  peer->Signal(signal);
  return rank.AbortASum();
}

}  // namespace

absl::Status LeadNccl(int peer_gpu, bool as_two_hosts) {
  ChildProcess::Options peer = {.arguments = {"driver", "nccl-peer", absl::StrCat(peer_gpu)}};
  // NCCL refuses two ranks on one GPU only if it takes them to be on one host.
  if (as_two_hosts) {
    setenv("NCCL_HOSTID", "lockstep-0", 1);
    peer.environment = {"NCCL_HOSTID=lockstep-1"};
  }
  ASSIGN_OR_RETURN(const auto backend, ops::cuda::LoadBackend({}));
  for (const auto& [signal, fate] :
       {std::pair{SIGKILL, "is killed"}, {SIGSTOP, "freezes"}, {0, "stays"}}) {
    const Instant start = Now();
    RETURN_IF_ERROR(
        At(absl::StrCat("with a peer that ", fate), RunGeneration(*backend, peer, signal)));
    PrintResult({{"peer", fate}, {"seconds", Seconds(Now() - start)}});
  }
  return absl::OkStatus();
}

absl::Status FollowNccl(int gpu, const std::string& unique_id_in_hex) {
  std::string unique_id;
  if (!absl::HexStringToBytes(unique_id_in_hex, &unique_id)) return BadInput("that is no id");
  ASSIGN_OR_RETURN(const auto backend, ops::cuda::LoadBackend({gpu}));
  NcclRank rank(*backend);
  RETURN_IF_ERROR(rank.Join(unique_id, 1));
  RETURN_IF_ERROR(rank.Exchange());
  std::cout << "exchanged\n" << std::flush;
  std::this_thread::sleep_for(kPeerTimeout);
  return absl::DeadlineExceededError("rank 0 should have ended this process");
}

}  // namespace lockstep::bench
