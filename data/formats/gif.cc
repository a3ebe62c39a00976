#include <gif_lib.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "data/formats/codecs.h"

namespace lockstep::data {
namespace {

using Gif =
    std::unique_ptr<GifFileType, decltype([](GifFileType* it) { DGifCloseFile(it, nullptr); })>;

absl::StatusOr<ImageHeader> ReadGifHeader(std::string_view file) {
  return ImageHeader{NumberAt(file, 8, 2, /*big_endian=*/false),
                     NumberAt(file, 6, 2, /*big_endian=*/false)};
}

int Read(GifFileType* gif, GifByteType* to, int count) {
  std::string_view& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t copied = rest.copy(reinterpret_cast<char*>(to), count);
  rest.remove_prefix(copied);
  return static_cast<int>(copied);
}

// giflib's own way to read a file decodes every frame, of which there may be any number.
bool FindFirstFrame(GifFileType* gif) {
  for (GifRecordType type{}; DGifGetRecordType(gif, &type) == GIF_OK;) {
    if (type == IMAGE_DESC_RECORD_TYPE) return DGifGetImageDesc(gif) == GIF_OK;
    int code = 0;
    GifByteType* block = nullptr;
    if (type != EXTENSION_RECORD_TYPE || DGifGetExtension(gif, &code, &block) != GIF_OK) break;
    while (block != nullptr) {
      if (DGifGetExtensionNext(gif, &block) != GIF_OK) return false;
    }
  }
  return false;
}

bool ReadFrame(GifFileType* gif, std::vector<GifPixelType>& screen) {
  const GifImageDesc& frame = gif->Image;
  if (frame.Width <= 0 || frame.Left + frame.Width > gif->SWidth ||
      frame.Top + frame.Height > gif->SHeight)
    return false;
  // Each is a first row and a stride.
  using Passes = std::vector<std::pair<int64_t, int64_t>>;
  for (const auto& [first, stride] :
       frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int64_t row = first; row < frame.Height; row += stride) {
      GifPixelType* line = &screen[(frame.Top + row) * gif->SWidth + frame.Left];
      if (DGifGetLine(gif, line, frame.Width) != GIF_OK) return false;
    }
  }
  return true;
}

absl::Status DecodeGif(std::string_view file, const ImageHeader& header, RgbImage& image) {
  const Gif gif(DGifOpen(&file, Read, nullptr));
  std::vector<GifPixelType> screen(header.height * header.width);
  const bool whole = gif && FindFirstFrame(gif.get()) && ReadFrame(gif.get(), screen);
  const ColorMapObject* palette = !whole                           ? nullptr
                                  : gif->Image.ColorMap != nullptr ? gif->Image.ColorMap
                                                                   : gif->SColorMap;
  if (palette == nullptr) return absl::DataLossError("is a corrupt GIF file");
  image.Resize({{0, header.height}, {0, header.width}});
  for (auto to = image.rgb.begin(); const GifPixelType index : screen) {
    const GifColorType colour =
        index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
    for (const GifByteType value : {colour.Red, colour.Green, colour.Blue}) *to++ = value;
  }
  return absl::OkStatus();
}

}  // namespace

const Codec kGif = {ReadGifHeader, DecodeGif};

}  // namespace lockstep::data
