#include <bit>
#include <cstring>
#include <map>

#include <absl/strings/numbers.h>

#include "base/text.h"
#include "model/onnx/messages.h"

namespace lockstep::model::onnx {
namespace {

// `listed` is where the numbers are if there is no raw data.
template <class T, class Stored, class Listed, class Convert = std::identity>
std::vector<T> DecodeElements(const TensorProto& tensor, const Listed& listed,
                              Convert convert = {}) {
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  const std::string& raw = tensor.raw_data();
  const size_t count = tensor.has_raw_data() ? raw.size() / sizeof(Stored) : listed.size();
  Require(shape.size() <= 16 &&
              std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }) &&
              std::cmp_equal(count, ops::Elements(shape)),
          "the tensor ", Quoted(tensor.name()), " has ", count,
          " numbers, which do not fill its shape");
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) {
    Stored stored;
    if (tensor.has_raw_data()) {
      std::memcpy(&stored, raw.data() + i * sizeof stored, sizeof stored);
    } else {
      stored = static_cast<Stored>(listed[static_cast<int>(i)]);
    }
    values[i] = static_cast<T>(convert(stored));
  }
  return values;
}

}  // namespace

bool IsFloat(const TensorProto& tensor) {
  const int type = tensor.data_type();
  return type == TensorProto::FLOAT || type == TensorProto::DOUBLE ||
         type == TensorProto::FLOAT16 || type == TensorProto::BFLOAT16;
}

template <class T>
std::vector<T> ElementsOf(const TensorProto& tensor) {
  const auto& small = tensor.int32_data();
  switch (tensor.data_type()) {
    case TensorProto::FLOAT:
      return DecodeElements<T, float>(tensor, tensor.float_data());
    case TensorProto::DOUBLE:
      return DecodeElements<T, double>(tensor, tensor.double_data());
    case TensorProto::FLOAT16:
      return DecodeElements<T, uint16_t>(
          tensor, small, [](uint16_t bits) { return std::bit_cast<_Float16>(bits); });
    case TensorProto::BFLOAT16:
      return DecodeElements<T, uint16_t>(
          tensor, small, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case TensorProto::INT64:
      return DecodeElements<T, int64_t>(tensor, tensor.int64_data());
    case TensorProto::INT32:
      return DecodeElements<T, int32_t>(tensor, small);
    case TensorProto::INT16:
      return DecodeElements<T, int16_t>(tensor, small);
    case TensorProto::INT8:
      return DecodeElements<T, int8_t>(tensor, small);
    case TensorProto::UINT8:
    case TensorProto::BOOL:
      return DecodeElements<T, uint8_t>(tensor, small);
    default:
      throw ShapeError("the tensor ", Quoted(tensor.name()), " has the type ", tensor.data_type(),
                       ", which is not supported");
  }
}

template std::vector<float> ElementsOf(const TensorProto& tensor);
template std::vector<double> ElementsOf(const TensorProto& tensor);

void ReadExternalData(TensorProto& tensor, const std::optional<Path>& folder) {
  if (tensor.data_location() != TensorProto::EXTERNAL) return;
  std::map<std::string, std::string> given = {{"offset", "0"}};
  for (const auto& entry : tensor.external_data()) given[entry.key()] = entry.value();
  const std::string where =
      absl::StrCat("the data of ", Quoted(tensor.name()), " is in ", Quoted(given["location"]));
  Require(folder.has_value(), where, ", which did not come with it");
  // By its name alone, since a hub's cache links each file to somewhere else.
  const Path name = Path(given["location"]).lexically_normal();
  Require(name.is_relative() && !name.empty() && *name.begin() != "..", where,
          ", which is outside the model's folder");
  const Path path = folder.value_or("") / name;
  const absl::StatusOr<Descriptor> file = OpenForReading(path);
  Require(file.ok(), where, ": ", file.status().message());
  std::error_code ignored;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, ignored));
  int64_t offset = 0;
  Require(absl::SimpleAtoi(given["offset"], &offset) && offset >= 0 && offset <= size, where,
          ", which is too short");
  int64_t length = size - offset;
  Require(!given.contains("length") || (absl::SimpleAtoi(given["length"], &length) && length >= 0 &&
                                        length <= size - offset),
          where, ", which is too short");
  absl::StatusOr<std::string> bytes = file->ReadAt(offset, length);
  Require(bytes.ok(), where, ": ", bytes.status().message());
  tensor.set_raw_data(*std::move(bytes));
  tensor.clear_external_data();
  tensor.clear_data_location();
}

}  // namespace lockstep::model::onnx
