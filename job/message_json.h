#pragma once

#include <string>

#include <google/protobuf/message.h>

namespace lockstep::job {

// With its fields' own names, all of them.
std::string MessageJson(const google::protobuf::Message& message, bool indented = true);

}  // namespace lockstep::job
