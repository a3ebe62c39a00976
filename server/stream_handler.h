#pragma once

#include "server/session.h"

namespace lockstep::server {

// Speaks the protocol of parameter_server.proto with one worker, from its Join until its stream or
// the session ends.
absl::Status HandleStream(Session& session, const v1::Join& join, Stream& stream);

}  // namespace lockstep::server
