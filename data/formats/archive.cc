#include "data/formats/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxMembers = 20'000'000;
constexpr int64_t kTarBlock = 512;

// Copies members to files, as long as they leave a tenth of the disk's free room.
class Writer {
 public:
  Writer(ArchiveReader& reader, const Path& archive, const Path& folder, const Progress& progress)
      : reader_(reader),
        label_("unpacking " + archive.filename().string()),
        folder_(folder),
        progress_(progress) {}

  absl::Status Write(const Path& path) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (file.get() < 0) return ErrnoStatus(Printable(path.string()));
    // Even an empty file takes room.
    written_ += 4096;
    return reader_.Read([&](std::string_view bytes) -> absl::Status {
      written_ += std::ssize(bytes);
      if (written_ > room_) {
        return BadInput("unpacks to over the ", FormatBytes(room_), " that there is room for in ",
                        folder_.string(), "; set LOCKSTEP_CACHE_DIR to a larger disk");
      }
      if (!progress_(label_, reader_.position(), reader_.size()))
        return absl::CancelledError("stopped");
      return file.WriteAll(bytes);
    });
  }

 private:
  ArchiveReader& reader_;
  const std::string label_;
  const Path folder_;
  const Progress& progress_;
  const int64_t room_ = FreeBytes(folder_) / 10 * 9;
  int64_t written_ = 0;
};

}  // namespace

ArchiveReader::ArchiveReader(Descriptor file)
    : file_(std::move(file)), archive_(archive_read_new()) {}

ArchiveReader::~ArchiveReader() {
  archive_read_free(archive_);
  if (locale_ == nullptr) return;
  uselocale(earlier_locale_);
  freelocale(locale_);
}

absl::StatusOr<std::unique_ptr<ArchiveReader>> ArchiveReader::Open(const Path& path, bool whole) {
  absl::StatusOr<Descriptor> file = OpenForReading(path);
  RETURN_IF_ERROR(AsBadInput(file.status()));
  std::unique_ptr<ArchiveReader> reader(new ArchiveReader(*std::move(file)));
  archive* it = reader->archive_;
  // Not all of them, since some would run another program.
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                             archive_read_support_filter_xz, archive_read_support_filter_bzip2,
                             archive_read_support_filter_lz4}) {
    support(it);
  }
  if (whole) {
    archive_read_support_format_raw(it);
  } else {
    archive_read_support_format_tar(it);
    archive_read_support_format_zip_seekable(it);
    // As `cat a.tar b.tar` makes them.
    archive_read_set_format_option(it, "tar", "read_concatenated_archives", "1");
  }
  if (archive_read_open_fd(it, reader->file_.get(), 1 << 14) != ARCHIVE_OK) return reader->Error();
  return reader;
}

absl::Status ArchiveReader::Error() const {
  return BadInput("is cut short, damaged, or no archive (",
                  absl::NullSafeStringView(archive_error_string(archive_)), ")");
}

bool ArchiveReader::is_compressed() const {
  return archive_filter_code(archive_, 0) != ARCHIVE_FILTER_NONE;
}

int64_t ArchiveReader::position() const { return archive_filter_bytes(archive_, -1); }

absl::StatusOr<std::optional<ArchiveReader::Member>> ArchiveReader::Next() {
  while (true) {
    archive_entry* entry = nullptr;
    const int code = archive_read_next_header(archive_, &entry);
    if (code == ARCHIVE_EOF) {
      // libarchive takes a tar file that stops between two members for whole.
      const bool is_tar =
          (archive_format(archive_) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
      if (is_tar &&
          archive_filter_bytes(archive_, 0) < archive_read_header_position(archive_) + kTarBlock)
        return BadInput("is cut short: it lacks the mark that ends a tar file");
      return std::nullopt;
    }
    if (code != ARCHIVE_OK && code != ARCHIVE_WARN) return Error();
    if (archive_file_count(archive_) > kMaxMembers)
      return BadInput("holds over ", Count(kMaxMembers, "file"));
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr) return BadInput("holds a file whose name cannot be read");
    return Member{name, archive_filter_bytes(archive_, 0), archive_entry_size(entry),
                  archive_entry_filetype(entry) == AE_IFREG &&
                      archive_entry_hardlink(entry) == nullptr &&
                      archive_entry_sparse_count(entry) == 0};
  }
}

absl::Status ArchiveReader::Read(const std::function<absl::Status(std::string_view)>& take) {
  std::array<char, 1 << 16> buffer;
  while (true) {
    const la_ssize_t count = archive_read_data(archive_, buffer.data(), buffer.size());
    if (count <= 0) return count == 0 ? absl::OkStatus() : Error();
    RETURN_IF_ERROR(take({buffer.data(), static_cast<size_t>(count)}));
  }
}

absl::Status Extract(const Path& archive, const Path& folder, const Progress& progress) {
  ASSIGN_OR_RETURN(const auto reader, ArchiveReader::Open(archive));
  RETURN_IF_ERROR(CreateFolders(folder));
  Writer writer(*reader, archive, folder, progress);
  while (true) {
    ASSIGN_OR_RETURN(const auto member, reader->Next());
    if (!member) return absl::OkStatus();
    const Path name = Path(member->name).lexically_normal();
    if (!StaysInside(name) || std::ranges::distance(name) > 32)
      return BadInput("holds ", Quoted(member->name),
                      ", which lies outside it or over 32 folders deep");
    if (std::ranges::any_of(name, IsHidden)) continue;
    if (!member->is_plain)
      return BadInput("holds ", Quoted(member->name),
                      ", which is a link or a special file; unpack it yourself");
    std::error_code ignored;
    std::filesystem::create_directories((folder / name).parent_path(), ignored);
    RETURN_IF_ERROR(writer.Write(folder / name));
  }
}

absl::Status Decompress(const Path& archive, const Path& file, const Progress& progress) {
  ASSIGN_OR_RETURN(const auto reader, ArchiveReader::Open(archive, /*whole=*/true));
  RETURN_IF_ERROR(reader->Next().status());
  return Writer(*reader, archive, file.parent_path(), progress).Write(file);
}

}  // namespace lockstep::data
