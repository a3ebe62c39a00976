#include "data/image/rgb_image.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/formats/codecs.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

// From 1, which is upright, to 8.
int64_t OrientationIn(std::string_view exif) {
  if (exif.starts_with("Exif") && exif.size() >= 6) exif.remove_prefix(6);
  const auto number = [&](size_t at, size_t size) {
    return NumberAt(exif, at, size, exif.starts_with("MM"));
  };
  const size_t table = number(4, 4);
  for (int64_t i = 0; i < number(table, 2); ++i) {
    const size_t entry = table + 2 + 12 * i;
    if (number(entry, 2) != 0x0112) continue;
    const int64_t orientation = number(entry + 8, number(entry + 2, 2) == 4 ? 4 : 2);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
  }
  return 1;
}

struct Stored {
  const Codec* codec;
  ImageHeader header;
  int64_t orientation;

  bool transposed() const { return orientation >= 5; }
  ImageShape upright() const {
    return {transposed() ? header.width : header.height,
            transposed() ? header.height : header.width, 3};
  }
  // Whether the stored rows, and the stored columns, run against the upright image's.
  bool rows_reversed() const {
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  }
  bool columns_reversed() const { return orientation == 2 || orientation == 3 || orientation >= 7; }

  Box StoredBox(Box box) const {
    if (transposed()) std::swap(box.rows, box.columns);
    if (rows_reversed()) box.rows = {header.height - box.rows.end, header.height - box.rows.begin};
    if (columns_reversed())
      box.columns = {header.width - box.columns.end, header.width - box.columns.begin};
    return box;
  }
};

absl::StatusOr<Stored> Recognise(std::string_view file) {
  const Codec* codec = nullptr;
  if (file.starts_with("\xFF\xD8\xFF")) codec = &kJpeg;
  if (file.starts_with("\x89PNG")) codec = &kPng;
  if (file.starts_with("RIFF") && file.find("WEBP") == 8) codec = &kWebp;
  if (file.starts_with("II") || file.starts_with("MM")) codec = &kTiff;
  if (file.starts_with("BM")) codec = &kBmp;
  if (file.starts_with("GIF8")) codec = &kGif;
  if (codec == nullptr) {
    return absl::DataLossError(file.empty() ? "is empty"
                                            : absl::StrCat("is not a ", kImageFormats, " file"));
  }
  ASSIGN_OR_RETURN(const ImageHeader header, codec->read_header(file));
  if (header.height == 0 || header.width == 0) return absl::DataLossError("has no pixels");
  if (header.height > kMaxImagePixels / header.width) {
    return absl::DataLossError(absl::StrCat("is ", header.width, "x", header.height,
                                            ", which is over the limit of ",
                                            Count(kMaxImagePixels, "pixel")));
  }
  return Stored{codec, header, OrientationIn(header.exif)};
}

}  // namespace

absl::StatusOr<ImageShape> ShapeOfImage(std::string_view file) {
  ASSIGN_OR_RETURN(const Stored stored, Recognise(file));
  return stored.upright();
}

absl::Status DecodeImage(std::string_view file, RgbImage& image, std::optional<Box> wanted) {
  ASSIGN_OR_RETURN(const Stored stored, Recognise(file));
  const Box box = wanted.value_or(Box{{0, stored.upright().height}, {0, stored.upright().width}});
  image.box = stored.StoredBox(box);
  RETURN_IF_ERROR(stored.codec->decode(file, stored.header, image));
  if (stored.orientation == 1) return absl::OkStatus();

  RgbImage upright;
  upright.Resize(box);
  uint8_t* to = upright.rgb.data();
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
    for (int64_t column = box.columns.begin; column < box.columns.end; ++column) {
      const Box from = stored.StoredBox({{row, row + 1}, {column, column + 1}});
      to = std::copy_n(&image.rgb[image.OffsetOf(from.rows.begin, from.columns.begin)], 3, to);
    }
  }
  image = std::move(upright);
  return absl::OkStatus();
}

}  // namespace lockstep::data
