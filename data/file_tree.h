#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"

namespace lockstep::data {

// Bounds a walk that follows links: 30 folders with two links each have a billion paths.
class FolderVisits {
 public:
  // Fails once the folder has been entered too often.
  absl::Status Add(const Path& real_path);

 private:
  std::map<std::string, int> counts_;
};

// All that is under a folder and is not hidden, sorted, with a record of what has been used. Links
// are followed.
struct Folder {
  struct File {
    std::string name;
    bool used = false;
  };

  static Folder Scan(const Path& path);

  std::string name() const { return path.filename(); }

  // Visits the files at any depth in the order of their paths, each with its folder and its name
  // after `prefix`. Fails at a folder that could not be read.
  using Visit = std::function<absl::Status(Folder&, File&, const std::string& name)>;
  absl::Status Walk(const std::string& prefix, const Visit& visit);

  // Does nothing for a file that is not under this folder.
  void MarkUsed(const Path& file);

  // Lines that count each file that is not used, by the reason.
  std::vector<std::string> DescribeUnused() const;

  Path path;
  absl::Status status;
  std::vector<File> files;
  std::vector<Folder> folders;
  // Whether there is an image of any format, or a tar file, at any depth.
  bool has_data = false;
  // Why images at any depth are not used. It follows "since".
  const char* why_unused = nullptr;
};

}  // namespace lockstep::data
