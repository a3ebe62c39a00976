#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/file.h"
#include "data/file_tree.h"
#include "data/image/listing.h"
#include "lockstep/v1/job_spec.pb.h"

// A job's own data as one run of bytes, which depends on the files' names and contents alone. It is
// the line "lockstep parcel 1", and then for each file its size, a space, its name, a zero byte and
// its contents. data.path lies in the folder `path`, and data.eval_path in `eval_path`. Of data
// that was parsed at submission, it has only the folder `tokens`, `table` or `images`.
namespace lockstep::data {

class UploadArchive {
 public:
  // A folder brings all within it that is not hidden, and a CSV list the images that it names.
  static absl::StatusOr<UploadArchive> Gather(const v1::DataSpec& spec);

  int64_t bytes() const { return bytes_; }
  // In pieces of at most `piece_bytes`.
  absl::Status Write(int64_t piece_bytes,
                     const std::function<absl::Status(std::string_view)>& sink) const;

 private:
  struct File {
    Path source;
    int64_t bytes;
  };

  absl::Status Add(const Path& source, const Path& name, int depth = 0);
  absl::Status AddData(const Path& path, const Path& field, const LabelColumns& columns);
  // The images of a CSV list, which must lie under `from`.
  absl::Status AddListed(const Listing& listing, const Path& from, const Path& to);

  // By name. A list may name a file twice, or one that its folder has brought.
  std::map<std::string, File> files_;
  int64_t bytes_ = 0;
  FolderVisits visits_;
};

// Takes an archive piece by piece. No name can lead out of the folder.
class Unpacker {
 public:
  explicit Unpacker(Path folder) : folder_(std::move(folder)) {}

  absl::Status Add(std::string_view bytes);
  absl::Status Finish() const;

 private:
  absl::Status Begin();

  const Path folder_;
  bool started_ = false;
  std::string header_;
  Descriptor file_;
  int64_t due_ = 0;
  int64_t files_ = 0;
};

// The same data, in a folder that its archive was unpacked into.
v1::DataSpec InUpload(v1::DataSpec spec, const Path& folder);

}  // namespace lockstep::data
