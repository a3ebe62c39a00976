#include <tiffio.h>

#include <array>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "data/formats/codecs.h"

namespace lockstep::data {
namespace {

// libtiff on a file that is in memory.
class Reader {
 public:
  explicit Reader(std::string_view file) : file_(file) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), Fail, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), 8 * kMaxImagePixels);
    tiff_.reset(TIFFClientOpenExt(
        "", "r", this, Read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, Seek,
        [](thandle_t) { return 0; }, [](thandle_t self) -> toff_t { return Of(self).file_.size(); },
        nullptr, nullptr, options.get()));
  }
  Reader(const Reader&) = delete;

  // Null if it cannot be opened.
  TIFF* get() const { return tiff_.get(); }

  template <class T>
  T Field(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(get(), tag, &value);
    return value;
  }

  absl::Status Error() const {
    return absl::DataLossError(
        absl::StrCat("is a TIFF file that cannot be read (", cause_.data(), ")"));
  }

 private:
  static Reader& Of(void* self) { return *static_cast<Reader*>(self); }

  static int Fail(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                  va_list arguments) {
    std::vsnprintf(Of(self).cause_.data(), Of(self).cause_.size(), format, arguments);
    return 1;
  }

  static tmsize_t Read(thandle_t self, void* to, tmsize_t count) {
    Reader& it = Of(self);
    if (it.at_ > it.file_.size()) return 0;
    const size_t copied = it.file_.copy(static_cast<char*>(to), count, it.at_);
    it.at_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t Seek(thandle_t self, toff_t offset, int whence) {
    Reader& it = Of(self);
    return it.at_ = offset + (whence == SEEK_SET   ? 0
                              : whence == SEEK_CUR ? it.at_
                                                   : it.file_.size());
  }

  std::string_view file_;
  toff_t at_ = 0;
  std::array<char, 200> cause_{};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

absl::StatusOr<ImageHeader> ReadTiffHeader(std::string_view file) {
  const Reader reader(file);
  if (reader.get() == nullptr) return reader.Error();
  // EXIF is laid out as a TIFF file is, but not as a BigTIFF file.
  return ImageHeader{reader.Field<uint32_t>(TIFFTAG_IMAGELENGTH),
                     reader.Field<uint32_t>(TIFFTAG_IMAGEWIDTH),
                     TIFFIsBigTIFF(reader.get()) != 0 ? "" : file};
}

absl::Status DecodeTiff(std::string_view file, const ImageHeader& header, RgbImage& image) {
  const Reader reader(file);
  TIFF* tiff = reader.get();
  if (tiff == nullptr) return reader.Error();
  if (reader.Field<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT)
    return absl::DataLossError("is a TIFF file of signed or floating-point numbers");
  uint16_t extras = 0;
  const uint16_t* kinds = nullptr;
  TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &extras, &kinds);
  const int colours = reader.Field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL) - extras;
  if (extras > 1 || (colours > 1 && reader.Field<uint16_t>(TIFFTAG_PHOTOMETRIC) < PHOTOMETRIC_RGB))
    return absl::DataLossError("is a TIFF file of bands other than grey or colour, and alpha");
  // Otherwise the colours would be multiplied by their alpha.
  const uint16_t as_stored = EXTRASAMPLE_ASSOCALPHA;
  if (extras == 1) TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &as_stored);

  const int orientation =
      header.exif.empty() ? ORIENTATION_TOPLEFT : reader.Field<uint16_t>(TIFFTAG_ORIENTATION);
  std::vector<uint32_t> pixels(header.height * header.width);
  if (TIFFReadRGBAImageOriented(tiff, header.width, header.height, pixels.data(), orientation,
                                /*stop=*/1) == 0) {
    return reader.Error();
  }
  image.Resize({{0, header.height}, {0, header.width}});
  for (auto to = image.rgb.begin(); const uint32_t pixel : pixels) {
    for (const uint32_t value : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) *to++ = value;
  }
  return absl::OkStatus();
}

}  // namespace

const Codec kTiff = {ReadTiffHeader, DecodeTiff};

}  // namespace lockstep::data
