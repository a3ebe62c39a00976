#pragma once

#include <string>

#include "base/file.h"

// What keeps a coordinator or a page to its owner when it has neither credentials nor
// $LOCKSTEP_TOKEN: a token in a file that only that user can read, named after the machine and the
// port. It outlasts the process, so nodes can start first, and can outlive a restart.
//
// None of this does anything in a process that has a token already.

namespace lockstep::rpc {

struct ServedToken {
  // Empty if the process had one.
  std::string token;
  // While it is held, the user's commands know that the port is their own.
  Descriptor lock;
};

absl::StatusOr<ServedToken> ServeWithLocalToken(int port);

// For a node, and the processes that it starts. Call it before any other thread exists.
absl::Status ShareLocalToken(const std::string& coordinator);

// For a command. It takes none unless its own user is serving there now, since whoever else has the
// port would learn the token.
void FindLocalToken(const std::string& coordinator);

}  // namespace lockstep::rpc
