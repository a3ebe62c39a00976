#include "data/formats/png_writer.h"

#include <png.h>

namespace lockstep::data {

absl::StatusOr<std::string> EncodePng(std::span<const uint8_t> pixels, const ImageShape& shape) {
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = static_cast<uint32_t>(shape.width),
                     .height = static_cast<uint32_t>(shape.height),
                     .format = shape.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(size, 0);
  if (png_image_write_to_memory(&image, file.data(), &size, 0, pixels.data(), 0, nullptr) == 0)
    return absl::InternalError(absl::StrCat("cannot write a PNG file: ", image.message));
  file.resize(size);
  return file;
}

}  // namespace lockstep::data
