#include "job/message_bytes.h"

#include <absl/log/absl_check.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

namespace lockstep::job {

std::string CanonicalBytes(const google::protobuf::MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    ABSL_CHECK(message.SerializeToCodedStream(&stream));
  }
  return bytes;
}

}  // namespace lockstep::job
