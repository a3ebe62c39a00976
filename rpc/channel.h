#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/status.h"
#include "rpc/access.h"

namespace grpc {
class Channel;
class ClientContext;
class ServerContextBase;
class Status;
}  // namespace grpc

// What every gRPC client and service here has in common.

namespace lockstep::rpc {

// So that a chunk travels in one piece.
inline constexpr int kLargestFrame = 1 << 20;

// Pings while a call is open, so a peer that froze or vanished fails the call within a minute.
std::shared_ptr<grpc::Channel> NewChannel(const std::string& address);

// Whether it is connected within `timeout`, and before a stop is requested.
bool AwaitConnection(grpc::Channel& channel, Duration timeout, const std::stop_token& stop);

void AttachToken(grpc::ClientContext& context,
                 const std::string& authorization = OwnAuthorization());
absl::StatusOr<Caller> Admit(const grpc::ServerContextBase& context, Right right);

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

// Leaves the reporting of errors to us, unless $GRPC_VERBOSITY is set. Call it once, first.
void SilenceLibraryLogs();

}  // namespace lockstep::rpc
