#pragma once

#include <clocale>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/file.h"
#include "data/progress.h"

struct archive;

namespace lockstep::data {

// Goes through a tar or zip file, compressed or not, on the thread that opened it. Its errors do
// not name the file.
class ArchiveReader {
 public:
  struct Member {
    std::string name;
    // Of its bytes in a tar file, once that is decompressed.
    int64_t offset;
    int64_t bytes;
    // Not a link, a device or a sparse file.
    bool is_plain;
  };

  // With `whole`, its one member is the file itself, decompressed.
  static absl::StatusOr<std::unique_ptr<ArchiveReader>> Open(const Path& path, bool whole = false);
  ArchiveReader(const ArchiveReader&) = delete;
  ~ArchiveReader();

  // Nothing at the end. Folders are skipped.
  absl::StatusOr<std::optional<Member>> Next();
  // Passes on the bytes of the member that came last.
  absl::Status Read(const std::function<absl::Status(std::string_view)>& take);

  bool is_compressed() const;
  // How far into the file it has read.
  int64_t position() const;
  int64_t size() const { return size_; }

 private:
  explicit ArchiveReader(Descriptor file);

  absl::Status Error() const;

  const Descriptor file_;
  const int64_t size_ = file_.Stamp().bytes;
  // libarchive gives names in the thread's encoding.
  const locale_t locale_ = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t earlier_locale_ = uselocale(locale_);
  archive* const archive_;
};

// Writes an archive's files into a new folder. No name can lead out of it.
absl::Status Extract(const Path& archive, const Path& folder, const Progress& progress);

// Writes a compressed file's contents to a new file.
absl::Status Decompress(const Path& archive, const Path& file, const Progress& progress);

}  // namespace lockstep::data
