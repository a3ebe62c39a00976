#include <webp/decode.h>

#include "data/formats/codecs.h"

namespace lockstep::data {
namespace {

const uint8_t* Bytes(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

absl::StatusOr<ImageHeader> ReadWebpHeader(std::string_view file) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(Bytes(file), file.size(), &features) != VP8_STATUS_OK) {
    return absl::DataLossError("is a WebP file with a corrupt header");
  }
  if (features.has_animation != 0) return absl::DataLossError("is an animation, not an image");
  ImageHeader header = {features.height, features.width};
  for (size_t at = 12; at + 8 <= file.size();) {
    const int64_t size = NumberAt(file, at + 4, 4, /*big_endian=*/false);
    if (file.substr(at, 4) == "EXIF") header.exif = file.substr(at + 8, size);
    at += 8 + RoundUp(size, 2);
  }
  return header;
}

absl::Status DecodeWebp(std::string_view file, const ImageHeader& header, RgbImage& image) {
  image.Resize({{0, header.height}, {0, header.width}});
  const bool decoded =
      WebPDecodeRGBInto(Bytes(file), file.size(), image.rgb.data(), image.rgb.size(),
                        static_cast<int>(image.row_bytes())) != nullptr;
  return decoded ? absl::OkStatus() : absl::DataLossError("is a corrupt WebP file");
}

}  // namespace

const Codec kWebp = {ReadWebpHeader, DecodeWebp};

}  // namespace lockstep::data
