#include "data/formats/npy_file.h"

#include <algorithm>
#include <cstring>
#include <map>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "base/text.h"
#include "data/dataset.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxSamples = 100'000'000;

template <class T>
void Widen(std::string_view bytes, float* to) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, bytes.data() + at, sizeof value);
    *to++ = static_cast<float>(value);
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<NpyFile>> NpyFile::Open(const Path& path) {
  auto array = std::make_shared<NpyFile>();
  RETURN_IF_ERROR(array->file_.Open(path));
  RETURN_IF_ERROR(At(path.string(), array->ReadHeader()));
  return array;
}

absl::Status NpyFile::Read(Range rows, float* to) const {
  const int64_t size = rows.size() * row_size() * width_;
  ASSIGN_OR_RETURN(const std::string bytes,
                   file_.Read(start_ + rows.begin * row_size() * width_, size));
  widen_(bytes, to);
  return absl::OkStatus();
}

absl::Status NpyFile::ReadHeader() {
  ASSIGN_OR_RETURN(const std::string bytes, file_.Read(0, std::min<int64_t>(4096, file_.bytes())));
  const size_t end = bytes.find('\n', 10);
  if (!bytes.starts_with("\x93NUMPY") || end == std::string::npos)
    return BadInput("is not a NumPy file");
  start_ = static_cast<int64_t>(end) + 1;
  const std::string_view header = std::string_view(bytes).substr(0, end);
  const auto between = [&](std::string_view before, char after) {
    const size_t at = header.find(before);
    const std::string_view rest = at == std::string::npos ? "" : header.substr(at + before.size());
    return rest.substr(0, rest.find(after));
  };
  const std::string_view type = between("'descr': '", '\'');
  const std::map<std::string_view, void (*)(std::string_view, float*)> types = {
      {"|u1", Widen<uint8_t>},  {"|b1", Widen<uint8_t>},  {"|i1", Widen<int8_t>},
      {"<i2", Widen<int16_t>},  {"<u2", Widen<uint16_t>}, {"<i4", Widen<int32_t>},
      {"<u4", Widen<uint32_t>}, {"<i8", Widen<int64_t>},  {"<u8", Widen<uint64_t>},
      {"<f2", Widen<_Float16>}, {"<f4", Widen<float>},    {"<f8", Widen<double>}};
  if (!types.contains(type))
    return BadInput("holds ", Quoted(type), ", not little-endian integers or floats");
  widen_ = types.at(type);
  type_ = type.substr(1);
  width_ = type[2] - '0';
  for (const std::string_view size :
       absl::StrSplit(between("'shape': (", ')'), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &shape_.emplace_back()) || shape_.back() < 0)
      return BadInput("has a shape that cannot be read");
  }
  if (shape_.empty() || ops::Elements(shape_) == 0) return BadInput("holds no samples");
  if (shape_[0] > kMaxSamples || row_size() > kMaxImageValues) {
    return BadInput("is ", ops::ToString(shape_), "; the limits are ", Count(kMaxSamples, "sample"),
                    " of ", Count(kMaxImageValues, "number"));
  }
  if (between("'fortran_order': ", ',') == "True")
    return BadInput("is in Fortran's order; save numpy.ascontiguousarray of it");
  if (start_ + ops::Elements(shape_) * width_ <= file_.bytes()) return absl::OkStatus();
  return BadInput("is truncated: its header promises ", ops::ToString(shape_));
}

}  // namespace lockstep::data
