#include "rpc/channel.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/server_context.h>

#include "base/file.h"
#include "base/text.h"

namespace lockstep::rpc {

std::shared_ptr<grpc::Channel> NewChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A proxy set for downloads must not come between the processes of a cluster.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new channel must not inherit a connection that a partition has left half dead.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kLargestFrame);
  // Retries would keep a copy of every message sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  std::shared_ptr<grpc::ChannelCredentials> trust = grpc::InsecureChannelCredentials();
  if (const v1::Credentials* own = OwnCredentials()) {
    arguments.SetSslTargetNameOverride(kCertifiedName);
    trust = grpc::SslCredentials({.pem_root_certs = own->authority()});
  }
  return grpc::CreateCustomChannel("dns:///" + address, trust, arguments);
}

bool AwaitConnection(grpc::Channel& channel, Duration timeout, const std::stop_token& stop) {
  for (const Instant deadline = Now() + timeout; Now() < deadline && !stop.stop_requested();) {
    const auto soon = std::chrono::system_clock::now() + std::chrono::milliseconds(20);
    if (channel.WaitForConnected(soon)) return true;
  }
  return false;
}

void AttachToken(grpc::ClientContext& context, const std::string& authorization) {
  if (!authorization.empty()) context.AddMetadata("authorization", authorization);
}

absl::StatusOr<Caller> Admit(const grpc::ServerContextBase& context, Right right) {
  const auto given = context.client_metadata().find("authorization");
  if (given == context.client_metadata().end()) return Admit("", right);
  return Admit({given->second.data(), given->second.size()}, right);
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels in a header, whose size is limited.
  return {static_cast<grpc::StatusCode>(status.code()),
          Printable(status.message().substr(0, 2000))};
}

void SilenceLibraryLogs() {
  absl::InitializeLog();
  const bool wanted = !Environment("GRPC_VERBOSITY").empty();
  absl::SetStderrThreshold(wanted ? absl::LogSeverityAtLeast::kInfo
                                  : absl::LogSeverityAtLeast::kFatal);
}

}  // namespace lockstep::rpc
