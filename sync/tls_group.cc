#include "sync/tls_group.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/strings/str_split.h>

#include "base/sha256.h"
#include "sync/tls_link.h"

namespace lockstep::sync {
namespace {

constexpr char kTlsAdvice[] = "; check the workers' --advertise, --interface and --ports";

// What is left to move between this rank and one other. Every rank starts the same operations in
// the same order, so the bytes need no framing.
struct Transfer {
  int peer;
  std::span<const std::byte> out;
  std::span<std::byte> in;
};

class TlsGroup final : public ops::Collectives {
 public:
  TlsGroup(std::unique_ptr<Rendezvous> rendezvous, RendezvousInfo rendezvous_info,
           TlsEndpoint endpoint)
      : rendezvous_(std::move(rendezvous)),
        me_(std::move(rendezvous_info)),
        endpoint_(std::move(endpoint)),
        links_(size()) {}

  absl::Status Connect() {
    const std::string key = rank() == 0 ? UnguessableId() + UnguessableId() : "";
    ASSIGN_OR_RETURN(const std::vector<std::string> notes,
                     rendezvous_->AllGather(endpoint_.address().ToString() + " " + key));
    for (const std::string& note : notes) {
      const std::pair<std::string, std::string> parts = absl::StrSplit(note, ' ');
      if (addresses_.empty()) endpoint_.SetKey(parts.second);
      ASSIGN_OR_RETURN(addresses_.emplace_back(), rpc::Address::Parse(parts.first));
    }
    // A pair that cannot connect should say so now.
    const std::vector<Range> parts = PartsOfNeighbours(1);
    const std::vector<float> zeros(size());
    std::vector<float> received(size());
    RETURN_IF_ERROR(StartAllToAll(zeros.data(), parts, received.data(), parts));
    RETURN_IF_ERROR(Wait());
    connected_ = true;
    return absl::OkStatus();
  }

  int rank() const override { return me_.rank; }
  int size() const override { return me_.size; }
  std::string transport() const override { return "TLS (network)"; }
  bool uses_network() const override { return true; }
  bool encrypted() const override { return true; }

  absl::Status StartAllToAll(const float* from, std::span<const Range> sent, float* to,
                             std::span<const Range> received) override {
    for (int peer = 0; peer < size(); ++peer) {
      const std::span out(from + sent[peer].begin, sent[peer].size());
      const std::span in(to + received[peer].begin, received[peer].size());
      if (peer == rank()) {
        if (out.data() != in.data()) std::ranges::copy(out, in.begin());
      } else if (!out.empty() || !in.empty()) {
        transfers_.push_back({peer, std::as_bytes(out), std::as_writable_bytes(in)});
      }
    }
    wait_.Begin();
    return Poll().status();
  }

  // Down a binomial tree.
  absl::Status StartBroadcast(std::span<float> values, int root) override {
    const int place = (rank() - root + size()) % size();
    for (int reached = 1; reached < size(); reached *= 2) {
      if (place < reached && place + reached < size()) {
        afterwards_.push_back({(rank() + reached) % size(), std::as_bytes(values), {}});
      } else if (place >= reached && place < 2 * reached) {
        transfers_.push_back(
            {(rank() - reached + size()) % size(), {}, std::as_writable_bytes(values)});
      }
    }
    wait_.Begin();
    return Poll().status();
  }

  absl::StatusOr<bool> Poll() override {
    if (transfers_.empty()) std::swap(transfers_, afterwards_);
    for (Transfer& transfer : transfers_) {
      if (const absl::Status status = Move(transfer); !status.ok()) {
        return absl::AbortedError(
            absl::StrCat("TLS with the worker at ", addresses_[transfer.peer].ToString(),
                         " failed: ", status.message(), connected_ ? "" : kTlsAdvice));
      }
    }
    std::erase_if(transfers_, [](const Transfer& it) { return it.out.empty() && it.in.empty(); });
    if (transfers_.empty() && afterwards_.empty()) return true;
    RETURN_IF_ERROR(wait_.Check());
    if (connected_ || !wait_.IsOverdue()) return false;
    return absl::AbortedError(
        absl::StrCat("the workers met by gRPC, but not by ", transport(), kTlsAdvice));
  }

 private:
  // The higher rank of a pair calls the lower.
  absl::Status Move(Transfer& transfer) {
    std::unique_ptr<TlsLink>& link = links_[transfer.peer];
    if (!link && transfer.peer < rank()) {
      ASSIGN_OR_RETURN(link, endpoint_.Connect(addresses_[transfer.peer], rank()));
    } else if (auto caller = link ? std::nullopt : endpoint_.Accept(/*most_waiting=*/size() + 64)) {
      if (caller->first > rank() && caller->first < size())
        links_[caller->first] = std::move(caller->second);
    }
    ASSIGN_OR_RETURN(const bool ready, link ? link->Handshake() : false);
    if (!ready) return absl::OkStatus();
    RETURN_IF_ERROR(link->Send(transfer.out));
    return link->Receive(transfer.in);
  }

  const std::unique_ptr<Rendezvous> rendezvous_;
  const RendezvousInfo me_;
  TlsEndpoint endpoint_;
  std::vector<rpc::Address> addresses_;
  std::vector<std::unique_ptr<TlsLink>> links_;
  bool connected_ = false;

  std::vector<Transfer> transfers_;
  // These begin when those are done.
  std::vector<Transfer> afterwards_;
  PeerWait wait_{*rendezvous_, me_};
};

}  // namespace

absl::StatusOr<std::unique_ptr<ops::Collectives>> NewTlsGroup(
    std::unique_ptr<Rendezvous> rendezvous, const RendezvousInfo& rendezvous_info,
    const std::string& host, const std::string& ports) {
  ASSIGN_OR_RETURN(TlsEndpoint endpoint, TlsEndpoint::Listen(host, ports));
  auto group =
      std::make_unique<TlsGroup>(std::move(rendezvous), rendezvous_info, std::move(endpoint));
  RETURN_IF_ERROR(group->Connect());
  return group;
}

}  // namespace lockstep::sync
