#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/file.h"
#include "job/fields.h"

namespace lockstep::job {

// Links are followed only in the paths of this machine.
enum class Paths : uint8_t { kHere, kElsewhere };

// Where each field came from, by path: "job.yaml:12", or "--set".
using Origins = std::map<std::string, std::string, std::less<>>;

// Puts where a field came from, or else the file, before a message that starts with its path.
std::string WithOrigin(std::string_view message, const Origins& origins, std::string_view file);

// Some YAML or JSON text.
struct Source {
  std::string_view text;
  // For messages. A file's name gets line numbers.
  std::string name;
  bool is_file = false;
  // What relative paths in the text start from.
  Path folder;
  Paths paths = Paths::kHere;
};

// Fills `message` from a whole document. Checks keys and types, but not values.
absl::Status ReadMessage(const Source& source, Message& message, Origins& origins);

// Replaces what lies at `path` within `message`, such as "model.layers.2.dropout.p".
absl::Status ReadInto(const Source& source, std::string_view path, Message& message,
                      Origins& origins);

}  // namespace lockstep::job
