#include "data/text/tokenizer.h"

#include <dlfcn.h>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <nlohmann/json.hpp>

#include "base/signals.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

constexpr char kPackage[] = "lockstep_text";
constexpr std::chrono::minutes kLongestSilence(10);

// An environment beside the program's libraries, which ./dev provides.
Path OwnEnvironment() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&absl::StatusCodeToString), &library);
  return RealPath(library.dli_fname).parent_path().parent_path() / "text";
}

Path FindPython() {
  if (std::string chosen = Environment("LOCKSTEP_PYTHON"); !chosen.empty()) return chosen;
  const Path own = OwnEnvironment() / "bin/python";
  return Exists(own) ? own : "python3";
}

absl::Status Lacking(const Path& python, std::string_view what) {
  return BadInput("text is tokenised in Python 3.10 or later, and ", python.string(), " ", what,
                  "; run `python3 -m pip install 'tokenizers<1' jinja2 pyarrow`, or set "
                  "LOCKSTEP_PYTHON to a Python that has those");
}

}  // namespace

absl::StatusOr<Tokenizer> Tokenizer::Start(const Path& folder) {
  ASSIGN_OR_RETURN(TemporaryFolder code, TemporaryFolder::Create());
  RETURN_IF_ERROR(CreateFolders(code.path() / kPackage));
  for (const auto& [name, text] : TokenizerSources())
    RETURN_IF_ERROR(WriteFileAtomically(code.path() / kPackage / name, text));
  // Running the folder puts it on Python's path, and not the current one.
  RETURN_IF_ERROR(WriteFileAtomically(code.path() / "__main__.py",
                                      absl::StrCat("import ", kPackage, ".__main__\n")));
  Tokenizer tokenizer(FindPython(), std::move(code));
  ASSIGN_OR_RETURN(
      tokenizer.process_,
      ChildProcess::Start({.program = "/usr/bin/env",
                           .arguments = {"env", tokenizer.python_, "-B", tokenizer.code_.path()},
                           .environment = {"PYTHONUTF8=1"},
                           .capture_errors = true}));
  absl::StatusOr<Json> answer = tokenizer.Ask({{"folder", folder.string()}});
  if (absl::IsInternal(answer.status()))
    return Lacking(tokenizer.python_, answer.status().message());
  RETURN_IF_ERROR(answer.status());
  tokenizer.has_template_ = answer->value("has_template", false);
  return tokenizer;
}

absl::StatusOr<std::string> Tokenizer::NextLine() {
  for (const Instant deadline = Now() + kLongestSilence; !absl::StrContains(received_, '\n');) {
    if (StopRequested()) return absl::CancelledError("stopped");
    if (Now() > deadline)
      return absl::DeadlineExceededError("the tokenizer has said nothing for ten minutes");
    const absl::StatusOr<std::string> more = process_->Read(std::chrono::milliseconds(100));
    const auto ending = more.ok() ? std::nullopt : process_->Wait(std::chrono::seconds(5));
    errors_ += process_->ReadErrors();
    errors_.erase(0, errors_.size() - std::min<size_t>(errors_.size(), 4096));
    if (!more.ok()) {
      const std::string_view all = absl::StripAsciiWhitespace(errors_);
      return absl::InternalError(absl::StrCat(ending.value_or("stopped"), " (",
                                              Printable(all.substr(all.rfind('\n') + 1)), ")"));
    }
    received_ += *more;
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

absl::StatusOr<Json> Tokenizer::Ask(const Json& request,
                                    const std::function<void(double)>& progress) {
  // If the process has ended, reading finds out why.
  process_->channel()
      .WriteAll(request.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n")
      .IgnoreError();
  while (true) {
    ASSIGN_OR_RETURN(const std::string line, NextLine());
    Json answer = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!answer.is_object()) return absl::InternalError("printed " + Quoted(line));
    if (answer.contains("missing")) return Lacking(python_, "lacks " + answer.value("missing", ""));
    if (answer.contains("error")) return BadInput(Printable(answer.value("error", "")));
    if (!answer.contains("progress")) return answer;
    if (progress) progress(answer.value("progress", 0.));
  }
}

absl::StatusOr<Tokenizer::Prompt> Tokenizer::Encode(const std::string& text, bool chat) {
  ASSIGN_OR_RETURN(const Json answer, Ask({{"do", "encode"}, {"text", text}, {"chat", chat}}));
  return Prompt{answer.at("tokens"), answer.at("stop_tokens")};
}

absl::StatusOr<std::string> Tokenizer::Decode(std::span<const int32_t> before,
                                              std::span<const int32_t> tokens) {
  ASSIGN_OR_RETURN(const Json answer,
                   Ask({{"do", "decode"}, {"before", before}, {"tokens", tokens}}));
  return answer.value("text", "");
}

absl::Status Tokenizer::Save(const Path& folder) {
  return Ask({{"do", "save"}, {"folder", folder.string()}}).status();
}

}  // namespace lockstep::data
