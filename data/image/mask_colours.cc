#include "data/image/mask_colours.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "base/text.h"

namespace lockstep::data {
namespace {

using Colour = MaskColours::Colour;

constexpr Colour kGrey = 0x010101;
constexpr Colour kWhite = 255 * kGrey;
// What Pascal VOC's palette shows for 255.
constexpr Colour kVoid = 0xe0e0c0;

Colour ColourAt(const RgbImage& image, size_t pixel) {
  const uint8_t* rgb = &image.rgb[3 * pixel];
  return rgb[0] << 16 | rgb[1] << 8 | rgb[2];
}

bool IsGrey(Colour colour) { return colour == (colour & 255) * kGrey; }

std::string NameOf(Colour colour) {
  return IsGrey(colour) ? absl::StrCat(colour & 255) : absl::StrFormat("#%06x", colour);
}

}  // namespace

void MaskColours::Collect(const RgbImage& mask, std::set<Colour>& colours) {
  Colour last = ~Colour{0};
  for (size_t pixel = 0; pixel < mask.rgb.size() / 3 && colours.size() <= kMaxClasses; ++pixel) {
    const Colour colour = ColourAt(mask, pixel);
    if (std::exchange(last, colour) != colour) colours.insert(colour);
  }
}

absl::StatusOr<std::vector<std::string>> MaskColours::ClassesAmong(std::set<Colour> colours) {
  const bool are_grey = std::ranges::all_of(colours, IsGrey);
  if (colours.size() > kMaxClasses)
    return BadInput("have over ", kMaxClasses, " colours; were they resized with smoothing?");
  colours.erase(kVoid);
  if (are_grey && colours.size() > 2 && colours.contains(kWhite)) {
    // Beside class numbers, which lie close together, 255 is no class.
    const auto highest = static_cast<size_t>(*std::next(colours.rbegin()) & 255);
    if (highest > 200 && colours.size() > 16)
      return BadInput("have ", colours.size(),
                      " shades of grey; were they resized with smoothing?");
    if (highest < std::max<size_t>(40, 2 * colours.size())) colours.erase(kWhite);
  }
  if (colours.size() < 2) return BadInput("show only one class; they must have 8 bits a channel");
  std::vector<std::string> names;
  std::ranges::transform(colours, std::back_inserter(names), NameOf);
  return names;
}

MaskColours::MaskColours(std::span<const std::string> classes)
    : numbers_{{kWhite, kIgnoredPixel}, {kVoid, kIgnoredPixel}} {
  for (const std::string& name : classes) {
    Colour colour = 0;
    if (!name.starts_with('#') || !absl::SimpleHexAtoi(name.substr(1), &colour))
      colour = kGrey * ((absl::SimpleAtoi(name, &colour) ? colour : colours_.size()) & 255);
    numbers_[colour] = static_cast<float>(colours_.size());
    colours_.push_back(colour);
  }
}

bool MaskColours::are_grey() const { return std::ranges::all_of(colours_, IsGrey); }

absl::Status MaskColours::Read(const RgbImage& image, Image& mask) const {
  mask.Resize({image.box.rows.size(), image.box.columns.size(), 1});
  auto found = numbers_.begin();
  for (size_t pixel = 0; pixel < mask.pixels.size(); ++pixel) {
    const Colour colour = ColourAt(image, pixel);
    if (found->first != colour) found = numbers_.find(colour);
    if (found == numbers_.end())
      return BadInput("has the colour ", NameOf(colour), ", which is none of the model's classes");
    mask.pixels[pixel] = found->second;
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data
