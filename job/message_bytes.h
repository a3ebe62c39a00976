#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message_lite.h>

namespace lockstep::job {

// Equal messages give equal bytes, which protobuf does not otherwise promise of maps.
std::string CanonicalBytes(const google::protobuf::MessageLite& message);

// An upper bound on the objects that parsing would allocate: messages, strings in lists, and
// unknown fields with a length. Each may be two bytes here and over a hundred in memory. It
// allocates nothing itself. The bytes may be malformed, but must be under 2 GiB.
int64_t CountEntries(std::string_view bytes, const google::protobuf::Descriptor& type);

}  // namespace lockstep::job
