#pragma once

#include <utility>

#include <grpcpp/server_context.h>

#include "coordinator/streams.h"
#include "rpc/channel.h"

// For the files that implement gRPC services.
namespace lockstep::coordinator {

// Every handler goes through this, so none can forget the token.
template <class Body>
grpc::Status Handle(const grpc::ServerContextBase* context, rpc::Right right, const Body& body) {
  const absl::StatusOr<rpc::Caller> caller = rpc::Admit(*context, right);
  return rpc::ToGrpc(caller.ok() ? body(*caller) : caller.status());
}

// For a streaming call, whose body is given Streams::Moved.
template <class Body>
absl::Status Guarded(Streams& streams, grpc::ServerContext* context, const Body& body) {
  return streams.Serve([context] { context->TryCancel(); }, body);
}

template <class T>
absl::Status Put(absl::StatusOr<T> result, T* out) {
  ASSIGN_OR_RETURN(*out, std::move(result));
  return absl::OkStatus();
}

inline absl::Status HungUp() { return absl::CancelledError("the client has gone"); }

}  // namespace lockstep::coordinator
