#include "job/message_json.h"

#include <absl/log/absl_check.h>
#include <google/protobuf/json/json.h>

namespace lockstep::job {

std::string MessageJson(const google::protobuf::Message& message, bool indented) {
  std::string text;
  ABSL_CHECK_OK(
      google::protobuf::json::MessageToJsonString(message, &text,
                                                  {.add_whitespace = indented,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  return text;
}

}  // namespace lockstep::job
