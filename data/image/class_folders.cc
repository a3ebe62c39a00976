#include "data/image/class_folders.h"

#include <algorithm>

#include "base/text.h"
#include "data/image/rgb_image.h"
#include "data/names.h"
#include "data/table/label_table.h"

namespace lockstep::data {
namespace {

constexpr char kAreMasks[] = "they are masks of other images";

bool IsMaskFolder(const Folder& folder) {
  return folder.has_data &&
         IsOneOf(folder.name(), {"masks", "mask", "labels", "annotations", "gt", "groundtruth",
                                 "segmentations", "segmentationclass", "trimaps"});
}

// As `7_mask.png` is beside `7.png`.
bool IsMask(const Folder& folder, const std::string& name) {
  for (const char* mark : {"_mask", ".mask", "-mask"}) {
    const size_t at = name.rfind(mark);
    if (at == std::string::npos) continue;
    const std::string stem = name.substr(0, at) + ".";
    for (auto other = std::ranges::lower_bound(folder.files, stem, {}, &Folder::File::name);
         other != folder.files.end() && other->name.starts_with(stem); ++other) {
      if (other->name.rfind('.') == at && IsImageName(other->name)) return true;
    }
  }
  return false;
}

// Wherever `masks/` lies beside `images/`.
void SetMasksAside(Folder& folder, bool inside = false) {
  if (inside) folder.why_unused = kAreMasks;
  const bool has_images = std::ranges::any_of(folder.folders, IsGenericName, &Folder::name);
  for (Folder& inner : folder.folders)
    SetMasksAside(inner, inside || (has_images && IsMaskFolder(inner)));
}

// Of a folder that turned out to have no images by their names.
absl::Status CheckHidesNoClass(Folder& folder) {
  int looked_at = 0;
  return folder.Walk("", [&](const Folder& in, const Folder::File& file, const std::string&) {
    const Path path = in.path / file.name;
    if (++looked_at > 8 || !ShapeOfImage(ReadFile(path, 16 << 20).value_or("")).ok())
      return absl::OkStatus();
    return BadInput(path.string(), ": is an image, but is not named as a ", kImageFormats, " file");
  });
}

absl::Status CheckHasNoOwnLabels(const Path& table) {
  const absl::StatusOr<Listings> own = ListTable(table);
  if (!own.ok() || own->train.labels.size() < 2 ||
      own->train.labels.size() == own->train.entries.size())
    return absl::OkStatus();
  return BadInput(table.string(), ": gives several labels to the images of what seems a class's ",
                  "folder; put one table for all of them in the folder above, or remove it");
}

absl::Status AddClass(Folder& of_class, Listing& listing) {
  const std::string label = of_class.name();
  const size_t before = listing.entries.size();
  SetMasksAside(of_class);
  RETURN_IF_ERROR(
      of_class.Walk(label + "/", [&](Folder& in, Folder::File& file, const std::string& name) {
        if (IsTableName(name)) return CheckHasNoOwnLabels(in.path / file.name);
        if (in.why_unused != nullptr || !IsAnyImageName(name)) return absl::OkStatus();
        if (!IsImageName(name)) return UnreadableImage((in.path / file.name).string());
        return IsMask(in, file.name) ? absl::OkStatus() : listing.AddFile(name, label);
      }));
  return listing.entries.size() > before ? absl::OkStatus() : CheckHidesNoClass(of_class);
}

}  // namespace

bool IsGenericName(std::string_view name) {
  return IsOneOf(name, {"images", "image", "imgs", "img", "jpegimages"});
}

absl::StatusOr<Listings> ListClassFolders(const Folder& parent, std::span<Folder* const> classes) {
  const auto images = std::ranges::find_if(classes, IsGenericName, &Folder::name);
  const auto masks = std::ranges::find_if(classes, [](Folder* it) { return IsMaskFolder(*it); });
  if (images != classes.end() && masks != classes.end()) {
    return BadInput(parent.path.string(), ": holds ", (*images)->name(), "/ beside ",
                    (*masks)->name(),
                    "/, as for segmentation, but a classifier learns one class for each image; set "
                    "`task: segmentation`");
  }
  Listing listing;
  listing.root = listing.source = parent.path;
  listing.may_be_numbered = false;
  for (Folder* of_class : classes) RETURN_IF_ERROR(AddClass(*of_class, listing));
  if (listing.entries.empty())
    return absl::NotFoundError(parent.path.string() + ": holds no class folders");
  return SplitByFolders(std::move(listing));
}

absl::StatusOr<Listings> ListUnlabelled(const std::vector<Path>& paths) {
  Listings listings;
  const auto add = [&](const std::string& name) {
    const bool unreadable = IsAnyImageName(name) && !IsImageName(name);
    return unreadable ? UnreadableImage(name) : listings.train.AddFile(name, "");
  };
  for (const Path& path : paths) {
    if (!IsFolder(path)) {
      RETURN_IF_ERROR(add(path));
      continue;
    }
    Folder folder = Folder::Scan(path);
    RETURN_IF_ERROR(
        folder.Walk(path / "", [&](Folder&, Folder::File& file, const std::string& name) {
          file.used = IsAnyImageName(name);
          return file.used ? add(name) : absl::OkStatus();
        }));
    std::ranges::move(folder.DescribeUnused(), std::back_inserter(listings.notes));
  }
  return listings;
}

}  // namespace lockstep::data
