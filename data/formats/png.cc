#include <png.h>

#include <csetjmp>
#include <string>

#include "data/formats/codecs.h"

namespace lockstep::data {
namespace {

absl::StatusOr<ImageHeader> ReadPngHeader(std::string_view file) {
  if (file.find("IHDR") != 12) return absl::DataLossError("is a PNG file without a header");
  ImageHeader header = {NumberAt(file, 20, 4), NumberAt(file, 16, 4)};
  for (size_t at = 8; at + 12 <= file.size(); at += 12 + NumberAt(file, at, 4)) {
    if (file.substr(at + 4, 4) == "eXIf") header.exif = file.substr(at + 8, NumberAt(file, at, 4));
  }
  return header;
}

struct PngDecoder {
  explicit PngDecoder(std::string_view file) : rest(file) {}
  PngDecoder(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }

  static void Fail(png_structp png, const char* text) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->message = text;
    png_longjmp(png, 1);
  }

  static void Read(png_structp png, png_bytep to, size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest;
    if (rest.copy(reinterpret_cast<char*>(to), count) < count) png_error(png, "it is cut short");
    rest.remove_prefix(count);
  }

  // Nothing in here may need a destructor.
  void Run(RgbImage& image) {
    png_set_read_fn(png, this, Read);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != static_cast<size_t>(image.row_bytes())) {
      png_error(png, "its rows have an odd size");
    }
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t row = 0; row < image.box.rows.end; ++row) {
        png_read_row(png, &image.rgb[image.OffsetOf(row, 0)], nullptr);
      }
    }
  }

  bool TryToRun(RgbImage& image) {
    if (info == nullptr) return false;
    if (setjmp(png_jmpbuf(png)) != 0) return false;  // NOLINT: libpng has no other way out.
    Run(image);
    return true;
  }

  std::string_view rest;
  std::string message;
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, this, Fail, [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

absl::Status DecodePng(std::string_view file, const ImageHeader& header, RgbImage& image) {
  image.Resize({{0, header.height}, {0, header.width}});
  PngDecoder decoder(file);
  if (decoder.TryToRun(image)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("is a corrupt PNG file (", decoder.message, ")"));
}

}  // namespace

const Codec kPng = {ReadPngHeader, DecodePng};

}  // namespace lockstep::data
