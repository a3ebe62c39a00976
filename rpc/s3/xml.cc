#include "rpc/s3/xml.h"

#include <algorithm>
#include <memory>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

// From libxml/xmlreader.h. The environment has the library for libarchive's sake, and no headers.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
struct xmlTextReader;
xmlTextReader* xmlReaderForMemory(const char* buffer, int size, const char* url,
                                  const char* encoding, int options);
void xmlFreeTextReader(xmlTextReader* reader);
int xmlTextReaderRead(xmlTextReader* reader);
int xmlTextReaderNodeType(xmlTextReader* reader);
int xmlTextReaderIsEmptyElement(xmlTextReader* reader);
const char* xmlTextReaderConstLocalName(xmlTextReader* reader);
const char* xmlTextReaderConstValue(xmlTextReader* reader);
}
// NOLINTEND(readability-identifier-naming)

namespace lockstep::rpc::s3 {
namespace {

// XML_PARSE_NOERROR, XML_PARSE_NOWARNING and XML_PARSE_NONET. Entities are not loaded by default.
constexpr int kParserOptions = 1 << 5 | 1 << 6 | 1 << 11;

// Of xmlReaderTypes.
enum NodeType : uint8_t { kElement = 1, kText = 3, kCdata = 4, kEndElement = 15 };

}  // namespace

absl::StatusOr<Xml> Xml::Parse(std::string_view document) {
  // S3 keeps a slow answer alive with spaces.
  document = absl::StripLeadingAsciiWhitespace(document);
  const std::unique_ptr<xmlTextReader, void (*)(xmlTextReader*)> owner(
      xmlReaderForMemory(document.data(), static_cast<int>(document.size()), nullptr, nullptr,
                         kParserOptions),
      xmlFreeTextReader);
  xmlTextReader* reader = owner.get();
  Xml top;
  std::vector<Xml*> open = {&top};
  int outcome = -1;
  while (reader != nullptr && (outcome = xmlTextReaderRead(reader)) == 1) {
    const int type = xmlTextReaderNodeType(reader);
    if (type == kElement) {
      Xml& element = open.back()->children.emplace_back(xmlTextReaderConstLocalName(reader));
      if (xmlTextReaderIsEmptyElement(reader) == 0) open.push_back(&element);
    } else if (type == kEndElement) {
      open.pop_back();
    } else if (type == kText || type == kCdata) {
      open.back()->text += xmlTextReaderConstValue(reader);
    }
  }
  if (outcome != 0 || top.children.empty()) return absl::UnavailableError("the answer is not XML");
  return std::move(top.children[0]);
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
