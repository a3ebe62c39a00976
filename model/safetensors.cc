#include "model/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include <nlohmann/json.hpp>

#include "base/math.h"
#include "base/text.h"

namespace lockstep::model {
namespace {

static_assert(std::endian::native == std::endian::little, "The formats are little-endian.");

using Json = nlohmann::json;

constexpr char kMetadataKey[] = "__metadata__";

// 0 for a type that is not known here.
int64_t ElementBytes(std::string_view dtype) {
  if (dtype.ends_with("64")) return 8;
  if (dtype.ends_with("32")) return 4;
  if (dtype.ends_with("16")) return 2;
  return dtype == "U8" || dtype == "I8" || dtype == "BOOL" || dtype.starts_with("F8") ? 1 : 0;
}

bool IsListOfSizes(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, [](const Json& item) {
           return item.is_number_unsigned() && item.get<int64_t>() >= 0;
         });
}

absl::StatusOr<StoredTensor> ParseEntry(Json& entry, std::string_view data) {
  if (!entry.is_object() || !entry["dtype"].is_string() || !IsListOfSizes(entry["shape"]) ||
      !IsListOfSizes(entry["data_offsets"]) || entry["data_offsets"].size() != 2) {
    return BadInput("needs a dtype, a shape and two data_offsets");
  }
  StoredTensor tensor = {entry["dtype"].get<std::string>(), entry["shape"].get<ops::Shape>(), {}};
  const Range range = {entry["data_offsets"][0], entry["data_offsets"][1]};
  if (range.end > std::ssize(data)) return BadInput("lies past the end; the file is truncated");
  if (ElementBytes(tensor.dtype) == 0) return BadInput("has the dtype ", Quoted(tensor.dtype));
  if (range.size() != ops::Elements(tensor.shape) * ElementBytes(tensor.dtype)) {
    return BadInput("has ", range.size(), " bytes, which does not match its shape ",
                    ops::ToString(tensor.shape));
  }
  tensor.bytes = data.substr(range.begin, range.size());
  return tensor;
}

template <class Stored, class Convert>
std::vector<float> Converted(std::string_view bytes, Convert convert) {
  std::vector<float> values(bytes.size() / sizeof(Stored));
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, bytes.data() + i * sizeof stored, sizeof stored);
    values[i] = static_cast<float>(convert(stored));
  }
  return values;
}

// Leaves `file` at the tensors' bytes.
absl::StatusOr<Json> TakeHeader(std::string_view& file) {
  if (file.starts_with("PK\x03\x04")) {
    return BadInput("is a PyTorch pickle; save the state dict with safetensors.torch.save_file");
  }
  if (file.size() < 10 || file[8] != '{') return BadInput("is not a safetensors file");
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data(), 8);
  if (header_bytes > kMaxSafetensorsHeaderBytes) {
    return BadInput("has a header over the limit of ", FormatBytes(kMaxSafetensorsHeaderBytes));
  }
  if (header_bytes > file.size() - 8) return BadInput("is truncated within its header");

  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= 3; };
  Json header = Json::parse(file.substr(8, header_bytes), shallow, /*allow_exceptions=*/false);
  if (!header.is_object()) return BadInput("has a header that is not valid JSON");
  file.remove_prefix(8 + header_bytes);
  return header;
}

}  // namespace

absl::StatusOr<Metadata> ParseSafetensorsMetadata(std::string_view file) {
  ASSIGN_OR_RETURN(Json header, TakeHeader(file));
  Metadata metadata;
  for (const auto& [name, value] : header[kMetadataKey].items()) {
    if (value.is_string()) metadata[name] = value.get<std::string>();
  }
  return metadata;
}

absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view file) {
  ASSIGN_OR_RETURN(Json header, TakeHeader(file));
  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) continue;
    ASSIGN_OR_RETURN(tensors[name], At("tensor " + Quoted(name), ParseEntry(entry, file)));
  }
  return tensors;
}

std::string SerializeSafetensors(const StoredTensors& tensors, const Metadata& metadata) {
  // Wide types go first, which keeps every tensor aligned.
  std::vector<const StoredTensors::value_type*> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return ElementBytes(entry->second.dtype); });

  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  size_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.resize(RoundUp(std::ssize(text), 8), ' ');

  std::string file(ViewOf(std::vector<uint64_t>{text.size()}));
  file.reserve(8 + text.size() + offset);
  file += text;
  for (const auto* entry : order) file += entry->second.bytes;
  return file;
}

absl::StatusOr<std::vector<float>> ToFloats(const StoredTensor& tensor) {
  if (tensor.dtype == "F32") return Converted<float>(tensor.bytes, std::identity());
  if (tensor.dtype == "F64") return Converted<double>(tensor.bytes, std::identity());
  if (tensor.dtype == "F16") return Converted<_Float16>(tensor.bytes, std::identity());
  if (tensor.dtype == "BF16") {
    return Converted<uint16_t>(tensor.bytes,
                               [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  }
  return BadInput("holds ", Quoted(tensor.dtype), " numbers, not floating-point ones");
}

}  // namespace lockstep::model
