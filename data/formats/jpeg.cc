#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// After <cstdio>, which it needs.
#include <jpeglib.h>

#include "data/formats/codecs.h"

namespace lockstep::data {
namespace {

// Walks the markers, since libjpeg would also accept a file that ends early.
absl::StatusOr<ImageHeader> ReadJpegHeader(std::string_view file) {
  ImageHeader header = {};
  for (size_t at = file.find('\xFF', 2); at < file.size(); at = file.find('\xFF', at)) {
    const int64_t marker = NumberAt(file, ++at, 1);
    if (marker == 0xFF || marker <= 1 || (marker >= 0xD0 && marker <= 0xD9)) continue;
    if (marker == 0xDA) {
      if (file.substr(at).rfind("\xFF\xD9") == std::string_view::npos) break;
      return header;
    }
    const std::string_view segment = file.substr(at + 1, NumberAt(file, at + 1, 2));
    if (marker >> 4 == 0xC && marker != 0xC4 && marker != 0xC8 && marker != 0xCC) {
      header.height = NumberAt(segment, 3, 2);
      header.width = NumberAt(segment, 5, 2);
    }
    if (marker == 0xE1 && header.exif.empty() && segment.find("Exif") == 2) {
      header.exif = segment.substr(2);
    }
    at += 1 + segment.size();
  }
  return absl::DataLossError("is a JPEG file that is cut short");
}

struct JpegDecoder {
  JpegDecoder() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = [](j_common_ptr common) {
      JpegDecoder& self = *static_cast<JpegDecoder*>(common->client_data);
      common->err->format_message(common, self.message.data());
      std::longjmp(self.escape, 1);  // NOLINT: libjpeg has no other way out.
    };
    // Like other readers, it takes what libjpeg can mend.
    errors.output_message = [](j_common_ptr) {};
    // A small file with endless scans would take hours.
    monitor.progress_monitor = [](j_common_ptr common) {
      JpegDecoder& self = *static_cast<JpegDecoder*>(common->client_data);
      if (self.info.input_scan_number > 500) self.Fail("it has over 500 scans");
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info); }

  [[noreturn]] void Fail(std::string_view why) {
    why.copy(message.data(), message.size() - 1);
    std::longjmp(escape, 1);  // NOLINT: as above.
  }

  // Nothing in here may need a destructor.
  void Run(std::string_view file, const ImageHeader& header, RgbImage& image) {
    jpeg_create_decompress(&info);
    info.progress = &monitor;
    jpeg_mem_src(&info, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_read_header(&info, TRUE);
    // A second frame header could say otherwise than the one that the box was chosen by.
    if (info.image_height != header.height || info.image_width != header.width)
      Fail("its headers disagree");
    const bool inks = info.num_components == 4;
    info.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&info);

    // The margin keeps chroma smoothing at the edge of the crop away from what is wanted.
    const Box wanted = image.box;
    const Range columns =
        Overlap({wanted.columns.begin - 4, wanted.columns.end + 4}, {0, info.output_width});
    auto left = static_cast<JDIMENSION>(columns.begin);
    auto width = static_cast<JDIMENSION>(columns.size());
    jpeg_crop_scanline(&info, &left, &width);
    image.Resize({wanted.rows, {left, int64_t{left} + width}});
    ink_row.resize(inks ? size_t{4} * width : 0);
    if (wanted.rows.begin > 0) jpeg_skip_scanlines(&info, wanted.rows.begin);
    for (int64_t row = wanted.rows.begin; row < wanted.rows.end; ++row) {
      uint8_t* rgb = &image.rgb[image.OffsetOf(row, left)];
      uint8_t* target = inks ? ink_row.data() : rgb;
      jpeg_read_scanlines(&info, &target, 1);
      // Inks are stored inverted.
      for (size_t i = 0; inks && i < size_t{3} * width; ++i) {
        rgb[i] =
            static_cast<uint8_t>((ink_row[i / 3 * 4 + i % 3] * ink_row[i / 3 * 4 + 3] + 127) / 255);
      }
    }
  }

  bool TryToRun(std::string_view file, const ImageHeader& header, RgbImage& image) {
    if (setjmp(escape) != 0) return false;  // NOLINT: as above.
    Run(file, header, image);
    return true;
  }

  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr monitor{};
  std::jmp_buf escape{};
  std::array<char, JMSG_LENGTH_MAX> message{};
  std::vector<uint8_t> ink_row;
};

absl::Status DecodeJpeg(std::string_view file, const ImageHeader& header, RgbImage& image) {
  JpegDecoder decoder;
  if (decoder.TryToRun(file, header, image)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("is a corrupt JPEG file (", decoder.message.data(), ")"));
}

}  // namespace

const Codec kJpeg = {ReadJpegHeader, DecodeJpeg};

}  // namespace lockstep::data
