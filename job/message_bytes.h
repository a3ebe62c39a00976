#pragma once

#include <string>

#include <google/protobuf/message_lite.h>

namespace lockstep::job {

// Equal messages give equal bytes, which protobuf does not otherwise promise of maps.
std::string CanonicalBytes(const google::protobuf::MessageLite& message);

}  // namespace lockstep::job
