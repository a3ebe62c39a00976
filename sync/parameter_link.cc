#include "sync/parameter_link.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "lockstep/v1/parameter_server.grpc.pb.h"
#include "rpc/channel.h"

namespace lockstep::sync {
namespace {

class GrpcLink : public ParameterLink {
 public:
  GrpcLink(std::string address, const std::shared_ptr<grpc::Channel>& channel,
           const std::stop_token& stop)
      : address_(std::move(address)),
        stub_(v1::ParameterService::NewStub(channel)),
        cancel_(stop, [this] { context_.TryCancel(); }),
        sender_([this](const std::stop_token& done) { Send(done); }) {
    rpc::AttachToken(context_);
    stream_ = stub_->Exchange(&context_);
  }

  GrpcLink(const GrpcLink&) = delete;
  ~GrpcLink() override {
    context_.TryCancel();
    Drain();
    if (ended_.ok()) stream_->Finish();
  }

  void Post(std::function<void(const Writer&)> send) override {
    const std::scoped_lock lock(mutex_);
    posted_.push_back(std::move(send));
    changed_.notify_all();
  }

  void Flush() override { Drain(); }

  absl::Status Write(const v1::ExchangeRequest& request) override {
    Drain();
    return write_(request) ? absl::OkStatus() : Ending();
  }

  absl::Status Read(v1::ExchangeResponse& response) override {
    return ended_.ok() && stream_->Read(&response) ? absl::OkStatus() : Ending();
  }

 private:
  void RunFirst(std::unique_lock<std::mutex>& lock) {
    const std::function<void(const Writer&)> send = std::move(posted_.front());
    posted_.pop_front();
    sending_ = true;
    lock.unlock();
    send(write_);
    lock.lock();
    sending_ = false;
    changed_.notify_all();
  }

  void Send(const std::stop_token& done) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, done, [&] { return !sending_ && !posted_.empty(); })) RunFirst(lock);
  }

  // The caller has nothing else to do, so it sends the rest itself.
  void Drain() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !sending_; });
      if (posted_.empty()) return;
      RunFirst(lock);
    }
  }

  absl::Status Ending() {
    if (!ended_.ok()) return ended_;
    for (v1::ExchangeResponse rest; stream_->Read(&rest);) {
    }
    Drain();
    ended_ = rpc::FromGrpc(stream_->Finish());
    if (ended_.ok() || absl::IsUnavailable(ended_) || absl::IsCancelled(ended_)) {
      ended_ = absl::AbortedError("lost the connection to the parameter server at " + address_);
    }
    // Whatever the server disliked, the user's input is not the cause.
    if (IsBadInput(ended_)) ended_ = absl::InternalError(ended_.message());
    return ended_;
  }

  const std::string address_;
  const std::unique_ptr<v1::ParameterService::Stub> stub_;
  grpc::ClientContext context_;
  const std::stop_callback<std::function<void()>> cancel_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ExchangeRequest, v1::ExchangeResponse>> stream_;
  absl::Status ended_;
  const Writer write_ = [this](const v1::ExchangeRequest& request) {
    return ended_.ok() && stream_->Write(request);
  };

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void(const Writer&)>> posted_;
  bool sending_ = false;

  std::jthread sender_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ParameterLink>> ParameterLink::Open(const std::string& address,
                                                                   Duration timeout,
                                                                   const std::stop_token& stop) {
  const std::shared_ptr<grpc::Channel> channel = rpc::NewChannel(address);
  if (!rpc::AwaitConnection(*channel, timeout, stop)) {
    return absl::AbortedError("cannot reach the parameter server at " + address);
  }
  return std::make_unique<GrpcLink>(address, channel, stop);
}

}  // namespace lockstep::sync
