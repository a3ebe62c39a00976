#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace lockstep::rpc::s3 {

// An element of an answer, without its attributes.
struct Xml {
  // Gives the root.
  static absl::StatusOr<Xml> Parse(std::string_view document);

  // The first child of that name, or an empty element.
  const Xml& operator[](std::string_view child) const;

  std::string name;
  std::string text;
  std::vector<Xml> children;
};

std::string EscapeXml(std::string_view text);

}  // namespace lockstep::rpc::s3
