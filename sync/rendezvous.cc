#include "sync/rendezvous.h"

#include <utility>

#include "base/sha256.h"
#include "lockstep/v1/worker.grpc.pb.h"
#include "rpc/channel.h"
#include "sync/exchange.h"

namespace lockstep::sync {
namespace {

class WorkerRendezvous : public Rendezvous {
 public:
  explicit WorkerRendezvous(RendezvousInfo rendezvous_info)
      : at_(std::move(rendezvous_info)), channel_(rpc::NewChannel(at_.address)) {}

  absl::StatusOr<std::vector<std::string>> AllGather(const std::string& note) override {
    v1::MeetRequest request;
    request.set_rendezvous(absl::StrCat(at_.name, "/", rounds_++));
    request.set_rank(at_.rank);
    request.set_size(at_.size);
    request.set_note(note);
    // Another rank may be in the middle of a slow shard.
    return Call(request, ops::kLongestWait + at_.timeout);
  }

  absl::Status CheckReachable() override {
    v1::MeetRequest alone;
    alone.set_rendezvous(UnguessableId());
    alone.set_size(1);
    return Call(alone, at_.timeout).status();
  }

 private:
  absl::StatusOr<std::vector<std::string>> Call(const v1::MeetRequest& request, Duration timeout) {
    const std::string lost = "cannot reach the worker at " + at_.address;
    if (!rpc::AwaitConnection(*channel_, at_.timeout, at_.stop)) return absl::AbortedError(lost);
    grpc::ClientContext context;
    rpc::AttachToken(context);
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    const std::stop_callback cancel(at_.stop, [&] { context.TryCancel(); });
    const auto stub = v1::WorkerService::NewStub(channel_);
    const auto reader = stub->Meet(&context, request);
    std::vector<std::string> notes;
    for (v1::MeetResponse response; reader->Read(&response);) notes.push_back(response.note());
    const grpc::Status status = reader->Finish();
    if (status.ok() && std::ssize(notes) == request.size()) return notes;
    return absl::AbortedError(absl::StrCat(lost, ": ", status.error_message()));
  }

  const RendezvousInfo at_;
  const std::shared_ptr<grpc::Channel> channel_;
  int rounds_ = 0;
};

}  // namespace

std::unique_ptr<Rendezvous> NewRendezvous(RendezvousInfo rendezvous_info) {
  return std::make_unique<WorkerRendezvous>(std::move(rendezvous_info));
}

absl::Status PeerWait::Check() {
  if (me_.stop.stop_requested()) return absl::AbortedError("the wait for peers was called off");
  const Instant now = Now();
  if (now - since_ > ops::kLongestWait) return absl::AbortedError("waited 6 hours for a peer");
  if (now - last_reached_ < me_.timeout) return absl::OkStatus();
  last_reached_ = now;
  return rendezvous_.CheckReachable();
}

}  // namespace lockstep::sync
