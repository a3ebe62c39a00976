#include <leptonica/allheaders.h>

#include <cstdlib>
#include <memory>

#include "data/formats/codecs.h"

namespace lockstep::data {
namespace {

using Pix = std::unique_ptr<PIX, decltype([](PIX* pix) { pixDestroy(&pix); })>;

absl::StatusOr<ImageHeader> ReadBmpHeader(std::string_view file) {
  const auto number = [&](size_t at) -> int64_t {
    return static_cast<int32_t>(NumberAt(file, at, 4, /*big_endian=*/false));
  };
  if (number(14) < 40)
    return absl::DataLossError("is a BMP file with a corrupt or obsolete header");
  // A negative height means that the top row comes first.
  return ImageHeader{std::abs(number(22)), std::abs(number(18))};
}

absl::Status DecodeBmp(std::string_view file, const ImageHeader& header, RgbImage& image) {
  [[maybe_unused]] static const int silenced = setMsgSeverity(L_SEVERITY_NONE);
  const Pix stored(pixReadMemBmp(reinterpret_cast<const uint8_t*>(file.data()), file.size()));
  const Pix rgb(stored ? pixConvertTo32(stored.get()) : nullptr);
  if (!rgb || pixGetHeight(rgb.get()) != header.height || pixGetWidth(rgb.get()) != header.width)
    return absl::DataLossError("is a BMP file that is corrupt, compressed, or of 16 bits a pixel");
  image.Resize({{0, header.height}, {0, header.width}});
  const uint32_t* pixel = pixGetData(rgb.get());
  for (auto to = image.rgb.begin(); to != image.rgb.end(); ++pixel) {
    for (const int shift : {L_RED_SHIFT, L_GREEN_SHIFT, L_BLUE_SHIFT}) *to++ = *pixel >> shift;
  }
  return absl::OkStatus();
}

}  // namespace

const Codec kBmp = {ReadBmpHeader, DecodeBmp};

}  // namespace lockstep::data
