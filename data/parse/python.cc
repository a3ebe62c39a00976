#include "data/parse/python.h"

#include <dlfcn.h>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <nlohmann/json.hpp>

#include "base/signals.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

constexpr char kParent[] = "lockstep_parsers";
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

}  // namespace

PythonProcess::PythonProcess(const Package& package, TemporaryFolder code)
    : package_(package), python_(FindPython()), code_(std::move(code)) {}

absl::Status PythonProcess::Lacking(std::string_view what) const {
  return BadInput(package_.purpose, " in Python 3.10 or later, and ", python_.string(), " ", what,
                  "; run `python3 -m pip install ", package_.requirements,
                  "`, or set LOCKSTEP_PYTHON to a Python that has those");
}

absl::StatusOr<PythonProcess> PythonProcess::Start(const Package& package) {
  ASSIGN_OR_RETURN(TemporaryFolder code, TemporaryFolder::Create());
  for (const auto& [folder, sources] :
       {std::pair{"_text", TextSources()}, {"_table", TableSources()}}) {
    RETURN_IF_ERROR(CreateFolders(code.path() / kParent / folder));
    for (const auto& [name, text] : sources)
      RETURN_IF_ERROR(WriteFileAtomically(code.path() / kParent / folder / name, text));
  }
  // Running the folder puts it on Python's path, and not the current one.
  RETURN_IF_ERROR(
      WriteFileAtomically(code.path() / "__main__.py",
                          absl::StrCat("import ", kParent, ".", package.name, ".__main__\n")));
  PythonProcess python(package, std::move(code));
  ASSIGN_OR_RETURN(
      python.process_,
      ChildProcess::Start({.program = "/usr/bin/env",
                           .arguments = {"env", python.python_, "-B", python.code_.path()},
                           .environment = {"PYTHONUTF8=1"},
                           .capture_errors = true}));
  const absl::Status greeting = python.Ask(Json::object()).status();
  if (absl::IsInternal(greeting)) return python.Lacking(greeting.message());
  RETURN_IF_ERROR(greeting);
  return python;
}

absl::StatusOr<std::string> PythonProcess::NextLine() {
  for (const Instant deadline = Now() + kLongestSilence; !absl::StrContains(received_, '\n');) {
    if (StopRequested()) return absl::CancelledError("stopped");
    if (Now() > deadline)
      return absl::DeadlineExceededError("Python has said nothing for ten minutes");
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

absl::StatusOr<Json> PythonProcess::Ask(const Json& request,
                                        const std::function<void(double)>& progress) {
  // If the process has ended, reading finds out why.
  process_->channel()
      .WriteAll(request.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n")
      .IgnoreError();
  while (true) {
    ASSIGN_OR_RETURN(const std::string line, NextLine());
    Json answer = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!answer.is_object()) return absl::InternalError("printed " + Quoted(line));
    if (answer.contains("missing")) return Lacking("lacks " + answer.value("missing", ""));
    if (answer.contains("error")) return BadInput(Printable(answer.value("error", "")));
    if (!answer.contains("progress")) return answer;
    if (progress) progress(answer.value("progress", 0.));
  }
}

}  // namespace lockstep::data
