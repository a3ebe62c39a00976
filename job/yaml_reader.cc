#include "job/yaml_reader.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <sstream>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include "base/s3_url.h"
#include "base/text.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {
namespace {

// The paths of a job's keys, at its top or in one of its sections, that have this name.
std::vector<std::string> JobKeysNamed(std::string_view name) {
  const MessageType& job = *v1::JobSpec::descriptor();
  if (const Field* field = FindField(job, name))
    return {absl::StrCat("the job's own ", field->name())};
  std::vector<std::string> paths;
  for (int i = 0; i < job.field_count(); ++i) {
    const MessageType* section = job.field(i)->message_type();
    if (const Field* field = section != nullptr ? FindField(*section, name) : nullptr)
      paths.push_back(Child(job.field(i)->name(), field->name()));
  }
  return paths;
}

// Counted as aliases are followed, so a small file cannot unfold into a huge job.
constexpr int kMaxValues = 100'000;

// Of keys and items. Layers can hold layers, and an alias can hold itself.
constexpr int kMaxDepth = 40;

bool IsMessage(const Field& field) { return field.cpp_type() == Field::CPPTYPE_MESSAGE; }

std::string Describe(const YAML::Node& node) {
  if (node.IsScalar()) return Quoted(node.Scalar());
  if (node.IsNull()) return "nothing";
  return node.IsSequence() ? "a list" : "a mapping";
}

const Field* ShorthandOf(const MessageType& type) {
  for (int i = 0; i < type.field_count(); ++i) {
    if (RuleOf(*type.field(i)).shorthand()) return type.field(i);
  }
  return nullptr;
}

// JSON writes a character beyond U+FFFF as two escapes, which YAML writes as one.
std::string JoinSurrogateEscapes(std::string line) {
  for (size_t at = 0; (at = line.find("\\u", at)) != std::string::npos && at + 12 <= line.size();
       ++at) {
    uint32_t high = 0;
    uint32_t low = 0;
    if (absl::SimpleHexAtoi(line.substr(at + 2, 4), &high) && high >> 10 == 0x36 &&
        line.substr(at + 6, 2) == "\\u" && absl::SimpleHexAtoi(line.substr(at + 8, 4), &low) &&
        low >> 10 == 0x37) {
      const uint32_t code = 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
      line.replace(at, 12, absl::StrCat("\\U", absl::Hex(code, absl::kZeroPad8)));
    }
  }
  return line;
}

// Undoes what copying from a web page or a JSON editor leaves behind. Lines keep their numbers.
std::string Tidied(std::string_view text) {
  std::string tidied;
  for (const std::string_view raw : absl::StrSplit(text, '\n')) {
    std::string line = absl::StrReplaceAll(raw, {{"\u00A0", " "}});
    const std::string_view content = absl::StripLeadingAsciiWhitespace(line);
    if (content.starts_with("```") || content.starts_with("// ")) line.clear();
    absl::StrAppend(&tidied, JoinSurrogateEscapes(std::move(line)), "\n");
  }
  return tidied;
}

// yaml-cpp takes a comma outside all brackets for an empty document, without moving past it, and so
// finds documents until memory runs out.
class EndlessDocumentGuard : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (mark.pos == last_start_)
      throw YAML::ParserException(mark, "a comma or other sign is astray");
    last_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_start_ = -1;
};

std::vector<YAML::Node> DocumentsOf(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  for (EndlessDocumentGuard guard; parser.HandleNextDocument(guard);) {
  }
  return YAML::LoadAll(text);
}

class Reader {
 public:
  Reader(const Source& source, Origins& origins) : source_(source), origins_(origins) {}

  absl::StatusOr<YAML::Node> Parse() const try {
    std::vector<YAML::Node> documents =
        DocumentsOf(source_.is_file ? Tidied(source_.text) : std::string(source_.text));
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.size() > 1) {
      return Error(documents[1].Mark(), "", "a second document starts here; a file holds one job");
    }
    return documents.empty() ? YAML::Node() : documents[0];
  } catch (const YAML::DeepRecursion& error) {
    return Error(error.mark, "", "is nested too deeply");
  } catch (const YAML::Exception& error) {
    return Error(
        error.mark, "",
        absl::StrCat(
            "is not valid YAML: ", Printable(error.msg),
            absl::StrContains(source_.text, "\n\t") ? "; indent with spaces, not tabs" : ""));
  }

  absl::Status ReadMessage(const YAML::Node& node, const std::string& path, Message& message) {
    if (node.IsNull()) return absl::OkStatus();
    if (node.IsMap()) return ReadMapping(node, path, message);
    const MessageType& type = *message.GetDescriptor();
    if (const Field* field = ShorthandOf(type)) {
      return ReadField(node, node.Mark(), *field, Child(path, field->name()), message);
    }
    if (node.IsScalar() && type.real_oneof_decl_count() > 0) {
      ASSIGN_OR_RETURN(const Field* field, Find(type, node.Scalar(), node.Mark(), path));
      return ReadField(YAML::Node(), node.Mark(), *field, Child(path, field->name()), message);
    }
    return Error(node.Mark(), path,
                 absl::StrCat("expected a mapping of keys to values, but found ", Describe(node)));
  }

  // Follows `keys` down from `message`, and reads `node` into what they name.
  absl::Status ReadBelow(const YAML::Node& node, std::span<const std::string> keys,
                         const std::string& parent, Message& message) {
    ASSIGN_OR_RETURN(const Field* field, Find(*message.GetDescriptor(), keys[0], {}, parent));
    const std::string path = Child(parent, field->name());
    if (keys.size() > kMaxDepth) return Error({}, path, "has too many keys under it");
    if (keys.size() == 1) {
      Forget(path);
      RETURN_IF_ERROR(ReadField(node, {}, *field, path, message));
      if (field->name() == "kind") DropSettingsOfOtherKinds(message);
      for (const std::string& rival : RuleOf(*field).excludes()) {
        if (!IsOn(message, *field)) break;
        message.GetReflection()->ClearField(&message,
                                            message.GetDescriptor()->FindFieldByName(rival));
      }
      return absl::OkStatus();
    }
    if (field->is_repeated()) return ReadItemBelow(node, keys.subspan(1), *field, path, message);
    if (!IsMessage(*field)) return Error({}, path, "is a plain value, with no keys under it");
    return ReadBelow(node, keys.subspan(1), path,
                     *message.GetReflection()->MutableMessage(&message, field));
  }

 private:
  std::string Where(const YAML::Mark& mark) const {
    if (!source_.is_file || mark.is_null()) return source_.name;
    return absl::StrCat(source_.name, ":", mark.line + 1);
  }

  absl::Status Error(const YAML::Mark& mark, std::string_view path, std::string_view cause) const {
    return BadInput(Where(mark), ": ", path, path.empty() ? "" : ": ", cause);
  }

  void Forget(const std::string& path) {
    std::erase_if(origins_, [&](const auto& entry) { return entry.first.starts_with(path + "."); });
  }

  void DropSettingsOfOtherKinds(Message& message) const {
    const MessageType& type = *message.GetDescriptor();
    for (int i = 0; i < type.field_count(); ++i) {
      if (!Applies(message, *type.field(i))) {
        message.GetReflection()->ClearField(&message, type.field(i));
      }
    }
  }

  absl::StatusOr<const Field*> Find(const MessageType& type, const std::string& key,
                                    const YAML::Mark& mark, std::string_view path) const {
    if (const Field* field = FindField(type, key)) return field;
    const bool is_job_key = type.file() == v1::JobSpec::descriptor()->file();
    if (const std::vector<std::string> others = JobKeysNamed(key);
        is_job_key && !others.empty() && !absl::StrContains(path, "layers") &&
        !absl::StrContains(path, "transforms")) {
      return Error(mark, path,
                   absl::StrCat("unknown key ", Quoted(key), "; did you mean ",
                                absl::StrJoin(others, " or "), "?"));
    }
    std::vector<std::string> names;
    names.reserve(type.field_count());
    for (int i = 0; i < type.field_count(); ++i) names.emplace_back(type.field(i)->name());
    return Error(mark, path, absl::StrCat("unknown key ", Quoted(key), "; ", Suggest(key, names)));
  }

  absl::Status ReadMapping(const YAML::Node& node, const std::string& path, Message& message) {
    std::set<const Field*> seen;
    for (const auto& entry : node) {
      const YAML::Mark mark = entry.first.Mark();
      if (!entry.first.IsScalar()) return Error(mark, path, "a key must be a plain word");
      ASSIGN_OR_RETURN(const Field* field,
                       Find(*message.GetDescriptor(), entry.first.Scalar(), mark, path));
      const std::string field_path = Child(path, field->name());
      if (!seen.insert(field).second) return Error(mark, field_path, "is given twice");
      if (const auto* choice = field->real_containing_oneof()) {
        if (const Field* rival =
                message.GetReflection()->GetOneofFieldDescriptor(message, choice)) {
          return Error(mark, path,
                       absl::StrCat("give only one of ", rival->name(), " and ", field->name()));
        }
      }
      RETURN_IF_ERROR(ReadField(entry.second, mark, *field, field_path, message));
    }
    return absl::OkStatus();
  }

  absl::Status ReadField(const YAML::Node& node, const YAML::Mark& mark, const Field& field,
                         const std::string& path, Message& message) {
    origins_[path] = Where(mark);
    message.GetReflection()->ClearField(&message, &field);
    // `lr:` is more likely a value forgotten than a wish for the default.
    if (node.IsNull() && source_.is_file && !IsMessage(field) &&
        !RuleOf(field).default_value().empty()) {
      return Error(mark, path, "has no value; give one, or leave the key out");
    }
    // `relu:` chooses that layer, but `max_steps:` sets no limit.
    const bool is_choice = IsMessage(field) && field.real_containing_oneof() != nullptr;
    if (node.IsNull() && !is_choice) return absl::OkStatus();
    if (RuleOf(field).keyed()) return ReadKeyed(node, field, path, message);
    if (!field.is_repeated() || (node.IsScalar() && !IsMessage(field))) {
      return ReadValue(node, field, path, message);
    }
    if (!node.IsSequence()) {
      return Error(mark, path, absl::StrCat("expected a list, but found ", Describe(node)));
    }
    if (const std::string& item = RuleOf(field).when_empty(); node.size() == 0 && !item.empty())
      return ReadValue(YAML::Node(item), field, path, message);
    int index = 0;
    for (const YAML::Node& item : node) {
      const std::string item_path = Child(path, absl::StrCat(index++));
      origins_[item_path] = Where(item.Mark());
      RETURN_IF_ERROR(ReadValue(item, field, item_path, message));
    }
    return absl::OkStatus();
  }

  absl::Status ReadKeyed(const YAML::Node& node, const Field& field, const std::string& path,
                         Message& message) {
    if (!node.IsMap()) {
      return Error(node.Mark(), path,
                   absl::StrCat("expected a mapping, but found ", Describe(node)));
    }
    std::set<std::string> seen;
    for (const auto& entry : node) {
      const std::string item_path = Child(path, absl::StrCat(seen.size()));
      origins_[item_path] = Where(entry.first.Mark());
      Message& item = *message.GetReflection()->AddMessage(&message, &field);
      RETURN_IF_ERROR(ReadValue(entry.first, *field.message_type()->field(0), item_path, item));
      if (!seen.insert(entry.first.Scalar()).second) {
        return Error(entry.first.Mark(), Child(path, Printable(entry.first.Scalar())),
                     "is given twice");
      }
      RETURN_IF_ERROR(ReadMessage(entry.second, item_path, item));
    }
    return absl::OkStatus();
  }

  // Sets the field, or adds an item if it is a list.
  absl::Status ReadValue(const YAML::Node& node, const Field& field, const std::string& path,
                         Message& message) {
    if (++values_ > kMaxValues) {
      return Error(node.Mark(), path,
                   absl::StrCat("the job has more than ", Count(kMaxValues, "value")));
    }
    if (std::ranges::count(path, '.') > kMaxDepth) {
      return Error(node.Mark(), "", absl::StrCat("is nested over ", kMaxDepth, " deep"));
    }
    if (IsMessage(field)) {
      const auto& reflection = *message.GetReflection();
      return ReadMessage(node, path,
                         field.is_repeated() ? *reflection.AddMessage(&message, &field)
                                             : *reflection.MutableMessage(&message, &field));
    }
    if (RuleOf(field).verbatim()) {
      YAML::Emitter line;
      line << YAML::Flow << node;
      return AssignScalar(line.c_str(), field, message);
    }
    if (!node.IsScalar()) {
      return Error(node.Mark(), path,
                   absl::StrCat("expected a single value, but found ", Describe(node)));
    }
    const bool is_path =
        RuleOf(field).path() || (RuleOf(field).maybe_folder() && source_.paths == Paths::kHere &&
                                 IsFolder(Resolve(node.Scalar())));
    const std::string text = is_path ? Resolve(node.Scalar()) : node.Scalar();
    const absl::Status status = AssignScalar(text, field, message);
    return status.ok() ? status : Error(node.Mark(), path, status.message());
  }

  absl::Status ReadItemBelow(const YAML::Node& node, std::span<const std::string> keys,
                             const Field& field, const std::string& list_path, Message& message) {
    const auto& reflection = *message.GetReflection();
    const int size = reflection.FieldSize(message, &field);
    int index = 0;
    if (!absl::SimpleAtoi(keys[0], &index) || index < 0 || index > size) {
      return Error({}, list_path,
                   absl::StrCat("has ", Count(size, "item"), ", numbered from 0, so ",
                                Quoted(keys[0]), " is neither one of them nor the next"));
    }
    const std::string path = Child(list_path, absl::StrCat(index));
    if (keys.size() > 1) {
      if (!IsMessage(field)) return Error({}, path, "is a plain value, with no keys under it");
      if (index == size) reflection.AddMessage(&message, &field);
      return ReadBelow(node, keys.subspan(1), path,
                       *reflection.MutableRepeatedMessage(&message, &field, index));
    }
    Forget(path);
    origins_[path] = Where({});
    RETURN_IF_ERROR(ReadValue(node, field, path, message));
    if (index < size) {
      reflection.SwapElements(&message, &field, index, size);
      reflection.RemoveLast(&message, &field);
    }
    return absl::OkStatus();
  }

  std::string Resolve(const std::string& path) const {
    if (path.empty()) return path;
    // Complete says what is wrong with it.
    if (S3Url::IsOne(path)) return std::string(absl::StripSuffix(path, "/"));
    if (source_.paths == Paths::kElsewhere) {
      const Path whole = (source_.folder / path).lexically_normal();
      return whole.has_filename() ? whole : whole.parent_path();
    }
    if (path.starts_with("~/")) return RealPath(Path(Environment("HOME")) / path.substr(2));
    return RealPath(source_.folder / path);
  }

  const Source& source_;
  Origins& origins_;
  int values_ = 0;
};

}  // namespace

std::string WithOrigin(std::string_view message, const Origins& origins, std::string_view file) {
  for (std::string_view path = message.substr(0, message.find(": "));;
       path = path.substr(0, path.rfind('.'))) {
    if (const auto origin = origins.find(path); origin != origins.end()) {
      return absl::StrCat(origin->second, ": ", message);
    }
    if (path.find('.') == std::string_view::npos) return absl::StrCat(file, ": ", message);
  }
}

absl::Status ReadMessage(const Source& source, Message& message, Origins& origins) {
  Reader reader(source, origins);
  ASSIGN_OR_RETURN(const YAML::Node document, reader.Parse());
  return reader.ReadMessage(document, "", message);
}

absl::Status ReadInto(const Source& source, std::string_view path, Message& message,
                      Origins& origins) {
  Reader reader(source, origins);
  ASSIGN_OR_RETURN(const YAML::Node value, reader.Parse());
  const std::vector<std::string> keys = absl::StrSplit(path, '.');
  return reader.ReadBelow(value, keys, "", message);
}

}  // namespace lockstep::job
