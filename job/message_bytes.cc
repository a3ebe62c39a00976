#include "job/message_bytes.h"

#include <absl/log/absl_check.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

namespace lockstep::job {
namespace {

int64_t CountEntriesAt(int depth, std::string_view bytes,
                       const google::protobuf::Descriptor& type) {
  using google::protobuf::FieldDescriptor;
  using google::protobuf::io::CodedInputStream;
  using Wire = google::protobuf::internal::WireFormatLite;
  const int end = static_cast<int>(bytes.size());
  CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()), end);
  int64_t count = 0;
  while (in.CurrentPosition() < end) {
    // What is not understood, such as a group, may be all entries.
    const int64_t worst_case = count + (end - in.CurrentPosition()) / 2;
    const uint32_t tag = in.ReadTag();
    const Wire::WireType wire_type = Wire::GetTagWireType(tag);
    if (wire_type == Wire::WIRETYPE_START_GROUP ||
        depth > CodedInputStream::GetDefaultRecursionLimit())
      return worst_case;
    if (wire_type != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&in, tag)) return worst_case;
      continue;
    }
    int size = 0;
    if (!in.ReadVarintSizeAsInt(&size)) return worst_case;
    // A field that is cut short is still parsed as far as it goes.
    const std::string_view contents = bytes.substr(in.CurrentPosition(), size);
    if (!in.Skip(static_cast<int>(contents.size()))) return worst_case;
    const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field == nullptr) {
      ++count;
    } else if (field->message_type() != nullptr) {
      count += 1 + CountEntriesAt(depth + 1, contents, *field->message_type());
    } else {
      const bool is_one_string =
          !field->is_repeated() && field->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
      count += is_one_string || field->is_packable() ? 0 : 1;
    }
  }
  return count;
}

}  // namespace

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

int64_t CountEntries(std::string_view bytes, const google::protobuf::Descriptor& type) {
  return CountEntriesAt(0, bytes, type);
}

}  // namespace lockstep::job
