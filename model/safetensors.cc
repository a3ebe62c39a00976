#include "model/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include <nlohmann/json.hpp>

#include "base/file_bytes.h"
#include "base/json_limits.h"
#include "base/math.h"
#include "base/text.h"

namespace lockstep::model {
namespace {

static_assert(std::endian::native == std::endian::little, "The formats are little-endian.");

using Json = nlohmann::json;

constexpr char kMetadataKey[] = "__metadata__";
constexpr size_t kMaxStoredRank = 64;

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
  if (entry["shape"].size() > kMaxStoredRank) return BadInput("has over ", kMaxStoredRank, " axes");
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
void ConvertAll(std::string_view bytes, std::span<float> to, Convert convert) {
  for (size_t i = 0; i < to.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, bytes.data() + i * sizeof stored, sizeof stored);
    to[i] = static_cast<float>(convert(stored));
  }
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

  const std::string_view text = file.substr(8, header_bytes);
  if (const absl::Status limits = CheckJsonLimits(text); !limits.ok())
    return BadInput("has a header that ", limits.message());
  Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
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
  size_t total_bytes = 0;
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) continue;
    ASSIGN_OR_RETURN(tensors[name], At("tensor " + Quoted(name), ParseEntry(entry, file)));
    // Otherwise a small file could stand for any amount of data.
    total_bytes += tensors[name].bytes.size();
    if (total_bytes > file.size()) return BadInput("has tensors that overlap");
  }
  return tensors;
}

TensorSources SourcesOf(const StoredTensors& tensors) {
  TensorSources sources;
  for (const auto& [name, tensor] : tensors)
    sources[name] = {tensor.dtype, tensor.shape, std::bind_front(StreamBytes, tensor.bytes)};
  return sources;
}

int64_t BytesOf(const TensorSource& tensor) {
  return ops::Elements(tensor.shape) * ElementBytes(tensor.dtype);
}

SafetensorsLayout::SafetensorsLayout(const TensorSources& tensors, const Metadata& metadata) {
  for (const auto& [name, tensor] : tensors) order.push_back(name);
  // Wide types go first, which keeps every tensor aligned.
  std::ranges::stable_sort(order, std::greater(),
                           [&](const auto& name) { return ElementBytes(tensors.at(name).dtype); });
  Json entries = Json::object();
  if (!metadata.empty()) entries[kMetadataKey] = metadata;
  int64_t offset = 0;
  for (const std::string& name : order) {
    const TensorSource& tensor = tensors.at(name);
    entries[name] = {{"dtype", tensor.dtype},
                     {"shape", tensor.shape},
                     {"data_offsets", {offset, offset + BytesOf(tensor)}}};
    offset += BytesOf(tensor);
  }
  std::string text = entries.dump();
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  header = absl::StrCat(ViewOf(std::vector<uint64_t>{text.size()}), text);
}

absl::Status WriteSafetensors(const TensorSources& tensors, const Metadata& metadata,
                              const ByteSink& sink) {
  const SafetensorsLayout layout(tensors, metadata);
  RETURN_IF_ERROR(sink(layout.header));
  for (const std::string& name : layout.order) RETURN_IF_ERROR(tensors.at(name).write(sink));
  return absl::OkStatus();
}

std::string SerializeSafetensors(const StoredTensors& tensors, const Metadata& metadata) {
  std::string file;
  WriteSafetensors(SourcesOf(tensors), metadata, [&](std::string_view bytes) {
    file += bytes;
    return absl::OkStatus();
  }).IgnoreError();
  return file;
}

absl::Status ReadFloats(const StoredTensor& tensor, int64_t first, std::span<float> to) {
  const int64_t width = ElementBytes(tensor.dtype);
  const std::string_view bytes = tensor.bytes.substr(first * width, to.size() * width);
  if (tensor.dtype == "F32") {
    ConvertAll<float>(bytes, to, std::identity());
  } else if (tensor.dtype == "F64") {
    ConvertAll<double>(bytes, to, std::identity());
  } else if (tensor.dtype == "F16") {
    ConvertAll<_Float16>(bytes, to, std::identity());
  } else if (tensor.dtype == "BF16") {
    ConvertAll<uint16_t>(bytes, to, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  } else {
    return BadInput("holds ", Quoted(tensor.dtype), " numbers, not floating-point ones");
  }
  ReleasePages(bytes);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> ToFloats(const StoredTensor& tensor) {
  std::vector<float> values(ops::Elements(tensor.shape));
  RETURN_IF_ERROR(ReadFloats(tensor, 0, values));
  return values;
}

}  // namespace lockstep::model
