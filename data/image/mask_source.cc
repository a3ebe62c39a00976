#include "data/image/mask_source.h"

#include <algorithm>
#include <map>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "data/file_tree.h"
#include "data/holdout.h"
#include "data/image/image_set.h"
#include "data/image/mask_colours.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

const Names kImageFolders = {"images", "image", "imgs", "img", "pictures", "jpegimages"};
const Names kMaskFolders = {"masks", "mask", "labels", "label", "annotations", "segmentationclass"};

absl::Status Decode(const Dataset& files, int64_t index, RgbImage& decoded) {
  thread_local std::string bytes;
  RETURN_IF_ERROR(files.ReadEncoded(index, bytes).status());
  return DecodeImage(bytes, decoded);
}

class MaskedSet : public Dataset {
 public:
  // Without `masks`, every pixel is ignored.
  MaskedSet(std::shared_ptr<Dataset> images, std::shared_ptr<Dataset> masks,
            const std::vector<std::string>& classes)
      : images_(std::move(images)), masks_(std::move(masks)), colours_(classes) {}

  int64_t size() const override { return images_->size(); }
  ImageShape shape() const override { return images_->shape(); }
  int64_t classes() const override { return 1; }
  int32_t Label(int64_t /*index*/) const override { return 0; }
  std::string NameOf(int64_t index) const override { return images_->NameOf(index); }
  std::string IdentityOf(int64_t index) const override { return images_->IdentityOf(index); }
  std::string label_source() const override { return images_->label_source(); }
  bool has_masks() const override { return true; }

  absl::Status Read(int64_t index, Image& image) const override {
    return images_->Read(index, image);
  }
  absl::StatusOr<bool> ReadEncoded(int64_t index, std::string& bytes) const override {
    return images_->ReadEncoded(index, bytes);
  }

  absl::Status ReadMask(int64_t index, Image& mask) const override {
    if (!masks_) {
      std::string bytes;
      RETURN_IF_ERROR(ReadEncoded(index, bytes).status());
      ASSIGN_OR_RETURN(const ImageShape shape, ShapeOfImage(bytes));
      mask.Resize({shape.height, shape.width, 1});
      std::ranges::fill(mask.pixels, kIgnoredPixel);
      return absl::OkStatus();
    }
    thread_local RgbImage decoded;
    absl::Status status = Decode(*masks_, index, decoded);
    if (status.ok()) status = colours_.Read(decoded, mask);
    return status.ok() ? status : At("its mask " + masks_->NameOf(index), status);
  }

  absl::Status Hash(FileHasher& files, Sha256& hash) override {
    RETURN_IF_ERROR(images_->Hash(files, hash));
    return masks_ ? masks_->Hash(files, hash) : absl::OkStatus();
  }

 private:
  const std::shared_ptr<Dataset> images_;
  const std::shared_ptr<Dataset> masks_;
  const MaskColours colours_;
};

// Their entries go together.
struct Pairs {
  void Take(Pairs& from, size_t index) {
    images.entries.push_back(std::move(from.images.entries[index]));
    masks.entries.push_back(std::move(from.masks.entries[index]));
  }
  Pairs TakeAll() {
    Pairs all;
    std::swap(all.images.entries, images.entries);
    std::swap(all.masks.entries, masks.entries);
    return all;
  }
  int64_t size() const { return std::ssize(images.entries); }

  Listing images;
  Listing masks;
};

// A file's place, apart from what says that it is an image or a mask.
struct Place {
  static std::optional<Place> Of(const Path& name) {
    Place place;
    std::optional<bool> is_mask;
    for (const Path& folder : name.parent_path()) {
      // As in `train_masks`.
      std::string rest = folder;
      const std::optional<SplitName> split = SplitWithin(folder.native(), &rest);
      if (split && !place.split) place.split = split;
      if (!is_mask && (IsOneOf(rest, kMaskFolders) || IsOneOf(rest, kImageFolders))) {
        is_mask = IsOneOf(rest, kMaskFolders);
        rest.clear();
      }
      if (!rest.empty()) place.key += absl::AsciiStrToLower(rest) + "/";
    }
    if (!is_mask) return std::nullopt;
    place.is_mask = *is_mask;
    const std::string stem = absl::AsciiStrToLower(name.stem().native());
    std::string_view plain = stem;
    for (const char* suffix : {"_mask", "-mask", "_label", "_gt", "_seg", "_segmentation"}) {
      if (place.is_mask && absl::ConsumeSuffix(&plain, suffix)) break;
    }
    place.key += plain;
    return place;
  }

  bool is_mask = false;
  std::optional<SplitName> split;
  std::string key;
};

// Each is a name under the root, or "".
struct Files {
  std::string decoded;
  std::string mask;
};

using Found = std::map<SplitName, std::map<std::string, Files>>;

absl::StatusOr<Found> FindFiles(const Path& root) {
  if (!IsFolder(root))
    return BadInput(root.string(), ": is not a folder with images/ beside masks/");
  Found found;
  const auto visit = [&](Folder&, Folder::File&, const std::string& name) -> absl::Status {
    const std::optional<Place> place = IsAnyImageName(name) ? Place::Of(name) : std::nullopt;
    if (!place) return absl::OkStatus();
    if (!IsImageName(name)) return At(root.string(), UnreadableImage(name));
    if (place->is_mask && HasExtension(name, {".jpg", ".jpeg"}))
      return BadInput((root / name).string(), ": JPEG blurs a mask's classes; save it as PNG");
    Files& files = found[place->split.value_or(SplitName())][place->key];
    std::string& own = place->is_mask ? files.mask : files.decoded;
    if (!own.empty())
      return BadInput(root.string(), ": has both ", Quoted(own), " and ", Quoted(name));
    own = name;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Folder::Scan(root).Walk("", visit));
  // A competition's test set has no masks.
  std::erase_if(found, [](const auto& split) {
    return split.first.role == Role::kTest &&
           std::ranges::all_of(split.second, [](const auto& it) { return it.second.mask.empty(); });
  });
  if (found.empty()) return BadInput(root.string(), ": holds no images/ beside masks/");
  return found;
}

absl::StatusOr<Pairs> Pair(const Path& root, const std::map<std::string, Files>& found) {
  Pairs pairs = {{.root = root, .source = root}, {.root = root, .source = root}};
  for (const auto& [key, files] : found) {
    if (files.mask.empty())
      return BadInput((root / files.decoded).string(), ": has no mask of the same name");
    if (files.decoded.empty())
      return BadInput((root / files.mask).string(), ": has no image of the same name");
    RETURN_IF_ERROR(pairs.images.AddFile(files.decoded, ""));
    RETURN_IF_ERROR(pairs.masks.AddFile(files.mask, ""));
  }
  return pairs;
}

absl::StatusOr<std::vector<std::string>> FindClasses(const std::vector<Pairs>& splits, bool skips,
                                                     const Progress& progress) {
  std::set<MaskColours::Colour> colours;
  RgbImage decoded;
  for (const Pairs& pairs : splits) {
    const std::shared_ptr<Dataset> masks = NewImageSet(pairs.masks);
    int64_t total = 0;
    for (const Listing::Entry& entry : pairs.masks.entries) total += entry.bytes;
    for (int64_t index = 0, done = 0; index < masks->size();
         done += pairs.masks.entries[index++].bytes) {
      if (!progress("reading masks", done, total)) return absl::CancelledError("stopped");
      const absl::Status status = Decode(*masks, index, decoded);
      if (skips && absl::IsDataLoss(status)) continue;
      RETURN_IF_ERROR(At(masks->NameOf(index), AsBadInput(status)));
      MaskColours::Collect(decoded, colours);
    }
  }
  absl::StatusOr<std::vector<std::string>> classes = MaskColours::ClassesAmong(std::move(colours));
  if (classes.ok()) return classes;
  return BadInput(splits[0].masks.root.string(), ": its masks ", classes.status().message());
}

// Where 255 marks pixels to ignore, masks of only 0 and 255 would lose all of their foreground.
absl::Status CheckNotBinary(const Pairs& pairs, const std::vector<std::string>& classes) {
  if (std::ranges::count(classes, "255") > 0) return absl::OkStatus();
  constexpr MaskColours::Colour kWhite = 0xffffff;
  const std::shared_ptr<Dataset> masks = NewImageSet(pairs.masks);
  std::set<MaskColours::Colour> colours = {0};
  RgbImage decoded;
  for (int64_t index = 0; index < masks->size(); ++index) {
    // A corrupt one is reported when it is used.
    if (Decode(*masks, index, decoded).ok()) MaskColours::Collect(decoded, colours);
    if (colours.size() > 1 + colours.count(kWhite)) return absl::OkStatus();
  }
  if (!colours.contains(kWhite)) return absl::OkStatus();
  return BadInput(masks->NameOf(0),
                  ": this mask and the others of its split have only the levels 0 and 255, but 255 "
                  "marks pixels to ignore, since the classes are ",
                  Printable(FirstFew(classes)), "; save all masks with the same levels");
}

}  // namespace

absl::StatusOr<Splits> OpenMasked(const v1::DataSpec& spec,
                                  const std::optional<std::vector<std::string>>& known,
                                  const Progress& progress) {
  ASSIGN_OR_RETURN(const Found found, FindFiles(spec.path()));
  // For training, and then any for evaluation.
  std::vector<Pairs> sets;
  ASSIGN_OR_RETURN(sets.emplace_back(), Pair(spec.path(), found.begin()->second));
  if (spec.has_eval_path()) {
    ASSIGN_OR_RETURN(const Found given, FindFiles(spec.eval_path()));
    ASSIGN_OR_RETURN(sets.emplace_back(),
                     Pair(spec.eval_path(), std::next(given.begin(), given.size() > 1)->second));
  } else if (found.size() > 1) {
    ASSIGN_OR_RETURN(sets.emplace_back(), Pair(spec.path(), std::next(found.begin())->second));
  }
  Splits splits = {.class_names = known.value_or(std::vector<std::string>()), .on_disk = true};
  if (splits.class_names.empty()) {
    ASSIGN_OR_RETURN(splits.class_names, FindClasses(sets, spec.skip_corrupt(), progress));
  }
  if (found.size() > (spec.has_eval_path() ? 1 : 2))
    splits.notes.emplace_back("left out a further split, since there is a validation set");
  for (Pairs& pairs : sets) {
    RETURN_IF_ERROR(CheckNotBinary(pairs, splits.class_names));
    splits.real_folders.merge(pairs.images.real_folders);
    splits.real_folders.merge(pairs.masks.real_folders);
  }
  if (const Holdout holdout(spec, sets[0].size()); sets.size() == 1 && holdout.count() > 0) {
    Pairs all = sets[0].TakeAll();
    sets.push_back(sets[0]);
    for (int64_t i = 0; i < all.size(); ++i) sets[holdout.Has(i) ? 1 : 0].Take(all, i);
    splits.has_holdout = true;
    splits.notes.push_back(holdout.Describe("image"));
  }
  for (Pairs& pairs : sets) {
    splits.eval =
        std::make_shared<MaskedSet>(NewImageSet(std::move(pairs.images)),
                                    NewImageSet(std::move(pairs.masks)), splits.class_names);
    if (!splits.train) splits.train = splits.eval;
  }
  return splits;
}

std::shared_ptr<Dataset> WithBlankMasks(std::shared_ptr<Dataset> images) {
  return std::make_shared<MaskedSet>(std::move(images), nullptr, std::vector<std::string>());
}

}  // namespace lockstep::data
