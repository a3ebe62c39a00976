#include "rpc/s3/xml.h"

#include <algorithm>
#include <pugixml.hpp>

#include <absl/strings/str_replace.h>

namespace lockstep::rpc::s3 {
namespace {

// What is wanted from an answer lies no deeper.
constexpr int kXmlDepth = 8;

Xml ElementOf(const pugi::xml_node& node, int depth) {
  Xml element = {.name = node.name(), .text = node.child_value()};
  for (const pugi::xml_node& child : node) {
    if (child.type() == pugi::node_element && depth < kXmlDepth)
      element.children.push_back(ElementOf(child, depth + 1));
  }
  return element;
}

}  // namespace

absl::StatusOr<Xml> Xml::Parse(std::string_view document) {
  pugi::xml_document parsed;
  if (!parsed.load_buffer(document.data(), document.size(),
                          pugi::parse_default | pugi::parse_ws_pcdata_single))
    return absl::UnavailableError("the answer is not XML");
  return ElementOf(parsed.document_element(), 0);
}

const Xml& Xml::operator[](std::string_view child) const {
  static const Xml none;
  const auto found = std::ranges::find(children, child, &Xml::name);
  return found == children.end() ? none : *found;
}

std::string EscapeXml(std::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

}  // namespace lockstep::rpc::s3
