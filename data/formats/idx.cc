#include "data/formats/idx.h"

#include <algorithm>
#include <array>
#include <map>
#include <new>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "base/sha256.h"
#include "base/text.h"
#include "data/formats/gzip_reader.h"
#include "ops/core/tensor.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxIdxBytes = int64_t{8} << 30;

constexpr std::array<std::string_view, 4> kNames = {
    "train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte"};

// The folder's files by a name from which the usual differences of spelling are gone. Of a file and
// its gzipped copy, the plain one is kept.
std::map<std::string, Path> ListByPlainName(const Path& folder) {
  std::map<std::string, Path> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = absl::AsciiStrToLower(entry->path().filename().string());
    if (std::error_code ignored; name.starts_with('.') || entry->is_directory(ignored)) continue;
    Path& kept = files[absl::StrReplaceAll(absl::StripSuffix(name, ".gz"),
                                           {{".", "-"}, {"_", "-"}, {"test", "t10k"}})];
    if (kept.empty() ||
        std::pair(name.size(), entry->path()) < std::pair(kept.filename().string().size(), kept)) {
      kept = entry->path();
    }
  }
  return files;
}

absl::StatusOr<std::optional<IdxFiles>> FindDirectlyIn(const Path& folder) {
  std::array<Path, 4> found;
  for (const auto& [name, path] : ListByPlainName(folder)) {
    for (size_t i = 0; i < kNames.size(); ++i) {
      if (!name.ends_with(kNames[i])) continue;
      if (!found[i].empty()) {
        return BadInput(folder.string(), ": holds more than one data set: both ",
                        found[i].filename().string(), " and ", path.filename().string());
      }
      found[i] = path;
    }
  }
  if (std::ranges::all_of(found, &Path::empty)) return std::nullopt;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (found[i].empty()) return BadInput(folder.string(), ": has no ", kNames[i], " or .gz");
  }
  return IdxFiles{{found[0], found[1]}, {found[2], found[3]}};
}

struct IdxArray {
  ops::Shape shape;
  std::unique_ptr<uint8_t[]> bytes;
};

absl::StatusOr<ops::Shape> ReadIdxHeader(GzipReader& file, int rank) {
  const std::string name = file.path().string();
  std::vector<uint8_t> header(4 + 4 * rank);
  ASSIGN_OR_RETURN(const int64_t count, file.Read(header));
  if (header[0] != 0 || header[1] != 0) return BadInput(name, ": is not an IDX file");
  if (count < std::ssize(header)) return BadInput(name, ": is truncated within its header");
  if (header[2] != 0x08) return BadInput(name, ": holds numbers other than unsigned bytes");
  if (header[3] != rank) {
    return BadInput(name, ": has ", Count(header[3], "dimension"), ", but ",
                    rank == 1 ? "labels have 1" : "images have 3");
  }
  ops::Shape shape(rank);
  for (int i = 0; i < 4 * rank; ++i) shape[i / 4] = shape[i / 4] << 8 | header[4 + i];
  if (ops::Elements(shape) == 0) return BadInput(name, ": holds no samples");
  if (ops::Elements(shape) > kMaxIdxBytes) {
    return BadInput(name, ": its header promises ", ops::ToString(shape),
                    ", which is over the limit of ", FormatBytes(kMaxIdxBytes));
  }
  return shape;
}

absl::StatusOr<IdxArray> ReadArray(const Path& path, int rank, bool contents) {
  ASSIGN_OR_RETURN(GzipReader file, GzipReader::Open(path));
  IdxArray array;
  ASSIGN_OR_RETURN(array.shape, ReadIdxHeader(file, rank));
  if (!contents) return array;
  // Left uninitialised, so a header that lies costs no memory. Asking for one byte more reaches the
  // gzip checksum, and shows trailing data.
  const int64_t size = ops::Elements(array.shape);
  array.bytes.reset(new (std::nothrow) uint8_t[size + 1]);
  if (!array.bytes) return BadInput(path.string(), ": its ", FormatBytes(size), " exceed memory");
  ASSIGN_OR_RETURN(const int64_t count, file.Read(std::span(array.bytes.get(), size + 1)));
  if (count == size) return array;
  const std::string promised = Count(array.shape[0], "sample");
  if (count > size)
    return BadInput(path.string(), ": goes on after the ", promised, " in its header");
  return BadInput(path.string(), ": is truncated: its header promises ", promised,
                  ", but it holds ", WithCommas(count / (size / array.shape[0])));
}

class IdxDataset : public Dataset {
 public:
  IdxDataset(IdxArray images, IdxArray labels, Path label_file)
      : images_(std::move(images)),
        labels_(std::move(labels)),
        label_file_(std::move(label_file)),
        classes_(1 + std::ranges::max(std::span(labels_.bytes.get(), labels_.shape[0]))) {}

  int64_t size() const override { return labels_.shape[0]; }
  ImageShape shape() const override { return {images_.shape[1], images_.shape[2], 1}; }
  int64_t classes() const override { return classes_; }
  int32_t Label(int64_t index) const override { return labels_.bytes[index]; }
  std::string label_source() const override { return label_file_.string(); }

  absl::Status Hash(FileHasher& /*files*/, Sha256& hash) override {
    for (const IdxArray* array : {&images_, &labels_})
      hash.Add(BytesOf(std::span(array->bytes.get(), ops::Elements(array->shape))));
    return absl::OkStatus();
  }

  absl::Status Read(int64_t index, Image& image) const override {
    image.Resize(shape());
    const uint8_t* bytes = &images_.bytes[index * image.shape.floats()];
    std::transform(bytes, bytes + image.pixels.size(), image.pixels.begin(),
                   [](uint8_t byte) { return static_cast<float>(byte) / 255; });
    return absl::OkStatus();
  }

 private:
  IdxArray images_;
  IdxArray labels_;
  Path label_file_;
  int64_t classes_;
};

}  // namespace

absl::StatusOr<std::optional<IdxFiles>> FindIdxFiles(const Path& folder) {
  for (const Path& place : {folder, folder / "raw", folder / "MNIST" / "raw"}) {
    ASSIGN_OR_RETURN(std::optional<IdxFiles> files, FindDirectlyIn(place));
    if (files) return files;
  }
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<Dataset>> OpenIdx(const IdxPair& files, bool pixels) {
  ASSIGN_OR_RETURN(IdxArray labels, ReadArray(files.labels, 1, true));
  ASSIGN_OR_RETURN(IdxArray images, ReadArray(files.images, 3, pixels));
  if (images.shape[0] != labels.shape[0]) {
    return BadInput(files.labels.string(), ": has ", Count(labels.shape[0], "label"), ", but ",
                    files.images.filename().string(), " has ", Count(images.shape[0], "image"));
  }
  return std::make_unique<IdxDataset>(std::move(images), std::move(labels), files.labels);
}

}  // namespace lockstep::data
