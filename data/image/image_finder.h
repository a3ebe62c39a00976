#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/names.h"

namespace lockstep::data {

// Finds the images that a table names. A name may lack its extension, and is relative to the
// table's folder or to one of the folders in that.
class ImageFinder {
 public:
  struct Found {
    Path root;
    // Under the root, with its extension.
    std::string name;
  };

  explicit ImageFinder(const Path& table);

  // Whether the name has an image's extension, or leads to an image without one.
  bool Names(const std::string& name);

  // The row's label and split say which folder is meant, where several have the name.
  absl::StatusOr<Found> Find(const std::string& name, const std::string& label, Role role);

 private:
  // Several if their extensions differ.
  std::vector<std::string> In(const Path& root, const std::string& name);

  // Those that need no reason, best first.
  std::vector<Path> usual_;
  std::vector<Path> others_;
  // Each folder's images, by their names without extensions.
  std::map<Path, std::multimap<std::string, std::string>> extensions_;
};

}  // namespace lockstep::data
