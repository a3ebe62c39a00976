#include "data/formats/upload_archive.h"

#include <fcntl.h>

#include <algorithm>

#include <absl/strings/numbers.h>

#include "base/text.h"
#include "data/image/layout.h"
#include "data/names.h"
#include "data/parsed.h"

namespace lockstep::data {
namespace {

constexpr std::string_view kFirstLine = "lockstep parcel 1\n";
constexpr int kMaxDepth = 32;
constexpr int64_t kMaxFiles = 20'000'000;
constexpr int64_t kMaxBytes = int64_t{60} << 30;

}  // namespace

absl::Status UploadArchive::Add(const Path& source, const Path& name, int depth) {
  if (depth > kMaxDepth)
    return BadInput(source.string(), ": lies over ", kMaxDepth,
                    " folders deep; is a link in a loop?");
  if (files_.contains(name)) return absl::OkStatus();
  if (IsFolder(source)) {
    RETURN_IF_ERROR(CheckReadable(source));
    RETURN_IF_ERROR(visits_.Add(RealPath(source)));
    for (const Path& entry : Entries(source)) {
      if (IsHidden(entry) || !Exists(entry)) continue;
      RETURN_IF_ERROR(Add(entry, name / entry.filename(), depth + 1));
    }
    return absl::OkStatus();
  }
  std::error_code error;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(source, error));
  if (error) return BadInput(source.string(), ": ", error.message());
  files_[name] = {source, bytes};
  bytes_ += bytes;
  if (bytes_ <= kMaxBytes && std::ssize(files_) <= kMaxFiles) return absl::OkStatus();
  return BadInput("is over the limits on an upload, of ", FormatBytes(kMaxBytes), " and ",
                  Count(kMaxFiles, "file"));
}

absl::Status UploadArchive::AddListed(const Listing& listing, const Path& from, const Path& to) {
  if (!listing.shards.empty() || IsFolder(listing.source)) return absl::OkStatus();
  for (const Listing::Entry& entry : listing.entries) {
    const Path source = (listing.root / entry.name).lexically_normal();
    const Path name = source.lexically_relative(from.lexically_normal());
    if (!StaysInside(name) || Path(entry.name).is_absolute()) {
      return BadInput(listing.source.string(), ": names ", Quoted(entry.name),
                      ", but an upload needs relative paths under the list's own folder");
    }
    RETURN_IF_ERROR(Add(source, to / name));
  }
  return absl::OkStatus();
}

absl::Status UploadArchive::AddData(const Path& path, const Path& field,
                                    const LabelColumns& columns) {
  RETURN_IF_ERROR(Add(path, field / path.filename()));
  const bool is_folder = IsFolder(path);
  if (!is_folder && IsArchiveName(path.native())) return absl::OkStatus();
  const absl::StatusOr<Listings> listed = ListImages(path, Unwatched, columns);
  // A folder may hold arrays.
  if (!listed.ok()) return is_folder ? absl::OkStatus() : listed.status();
  const Path from = is_folder ? path : path.parent_path();
  const Path to = is_folder ? field / path.filename() : field;
  RETURN_IF_ERROR(AddListed(listed->train, from, to));
  return listed->eval ? AddListed(*listed->eval, from, to) : absl::OkStatus();
}

absl::StatusOr<UploadArchive> UploadArchive::Gather(const v1::DataSpec& spec) {
  if (!spec.has_path()) return BadInput("data.path: is needed for an upload");
  UploadArchive archive;
  if (const ParsedKind* parsed = ParsedKind::Of(spec)) {
    RETURN_IF_ERROR(At("data.path", archive.Add(parsed->FolderOf(spec), parsed->key)));
    return archive;
  }
  // Whatever the labels mean, they have been checked, and here only the files matter.
  const LabelColumns columns = {LabelColumns::Kind::kClasses,
                                {spec.target().begin(), spec.target().end()}};
  for (const auto& [field, path] :
       {std::pair<std::string, Path>{"path", spec.path()}, {"eval_path", spec.eval_path()}}) {
    if (path.empty()) continue;
    RETURN_IF_ERROR(At("data." + field, archive.AddData(path, field, columns)));
  }
  return archive;
}

absl::Status UploadArchive::Write(int64_t piece_bytes,
                                  const std::function<absl::Status(std::string_view)>& sink) const {
  std::string piece(kFirstLine);
  const auto pass_on = [&]() -> absl::Status {
    while (std::ssize(piece) >= piece_bytes) {
      RETURN_IF_ERROR(sink(std::string_view(piece).substr(0, piece_bytes)));
      piece.erase(0, piece_bytes);
    }
    return absl::OkStatus();
  };
  for (const auto& [name, entry] : files_) {
    const auto& [source, bytes] = entry;
    absl::StrAppend(&piece, bytes, " ", name, std::string(1, '\0'));
    RETURN_IF_ERROR(pass_on());
    ASSIGN_OR_RETURN(const Descriptor file, OpenForReading(source));
    for (int64_t done = 0; done < bytes;) {
      ASSIGN_OR_RETURN(const std::string part,
                       At(source.string(), file.Read(std::min(piece_bytes, bytes - done))));
      if (part.empty()) return BadInput(source.string(), ": has changed during the upload");
      done += std::ssize(part);
      piece += part;
      RETURN_IF_ERROR(pass_on());
    }
  }
  return sink(piece);
}

absl::Status Unpacker::Begin() {
  const std::string header = std::exchange(header_, {});
  const size_t space = header.find(' ');
  const Path name = header.substr(space + 1);
  if (space == std::string::npos || !absl::SimpleAtoi(header.substr(0, space), &due_) || due_ < 0 ||
      !StaysInside(name) || ++files_ > kMaxFiles) {
    return BadInput("the uploaded data has a file that cannot be unpacked: ", Quoted(header));
  }
  const Path path = folder_ / name;
  RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  return file_.get() >= 0 ? absl::OkStatus() : ErrnoStatus(Printable(path.string()));
}

absl::Status Unpacker::Add(std::string_view bytes) {
  while (!bytes.empty()) {
    if (due_ > 0) {
      const std::string_view part = bytes.substr(0, due_);
      RETURN_IF_ERROR(file_.WriteAll(part));
      due_ -= std::ssize(part);
      bytes.remove_prefix(part.size());
      continue;
    }
    const char next = bytes[0];
    bytes.remove_prefix(1);
    if (started_ && next == 0) {
      RETURN_IF_ERROR(Begin());
      continue;
    }
    header_ += next;
    if (header_.size() > 4096 || (!started_ && !kFirstLine.starts_with(header_))) {
      return BadInput("the uploaded data is no parcel of this version");
    }
    if (!started_ && header_ == kFirstLine) {
      started_ = true;
      header_.clear();
    }
  }
  return absl::OkStatus();
}

absl::Status Unpacker::Finish() const {
  if (files_ > 0 && due_ == 0 && header_.empty()) return absl::OkStatus();
  return BadInput("the uploaded data is empty, or cut short");
}

v1::DataSpec InUpload(v1::DataSpec spec, const Path& folder) {
  if (const ParsedKind* parsed = ParsedKind::Of(spec)) {
    parsed->SetFolder(folder / parsed->key, spec);
    return spec;
  }
  spec.set_path(folder / "path" / Path(spec.path()).filename());
  if (spec.has_eval_path())
    spec.set_eval_path(folder / "eval_path" / Path(spec.eval_path()).filename());
  return spec;
}

}  // namespace lockstep::data
