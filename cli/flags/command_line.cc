#include "cli/flags/command_line.h"

#include <algorithm>

#include "base/s3_url.h"
#include "base/signals.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/examples.h"
#include "cli/output/terminal.h"
#include "rpc/access.h"

namespace lockstep::cli {
namespace {

bool UsesNetwork(const CLI::App& command) {
  return command.get_group().empty() || command.get_option_no_throw("--credentials") != nullptr ||
         command.get_option_no_throw("--http") != nullptr;
}

bool TakesUrl(const std::string& command, const std::string& option) {
  if (option == "--out") return command == "train" || command == "fetch";
  if (option == "DIR") return command != "backup" && command != "credentials";
  return option == "--resume" || option == "--data-root" || option == "DIR|ID";
}

// As a path, it would be a folder named `s3:`.
absl::Status CheckNoStrayUrl(const CLI::App& command) {
  for (const CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    const bool is_path = type.empty() || type == "DIR" || type == "FILE" || type == "FOLDER";
    if (is_path && !TakesUrl(command.get_name(), option->get_name()) &&
        std::ranges::any_of(option->results(), S3Url::IsOne)) {
      return BadInput(option->get_name(), ": must be on this machine, not in S3");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckExamplesExist(const CLI::App& command) {
  for (const CLI::Option* option : command.get_options()) {
    if (!option->get_positional()) continue;
    for (const std::string& path : option->results()) {
      RETURN_IF_ERROR(CheckIsNoMissingExample(path));
    }
  }
  return absl::OkStatus();
}

}  // namespace

CommandLine::CommandLine() {
  app_.set_version_flag("--version", absl::StrCat("lockstep ", kVersion));
  app_.require_subcommand(1);
  // Examples must stay on one line to be pasted.
  app_.get_formatter()->enable_footer_formatting(false);
  app_.footer("Start with: lockstep examples && lockstep train examples/mnist_mlp.yaml");
}

CLI::App& CommandLine::Command(const std::string& heading, const std::string& name,
                               const std::string& help, std::function<Result()> action) {
  CLI::App& command = *app_.add_subcommand(name, help)->group(heading)->footer(ExamplesOf(name));
  command.callback([this, action = std::move(action)] { action_ = action; });
  return command;
}

void CommandLine::AddCredentials(CLI::App& command) {
  command
      .add_option("--credentials", credentials_file_,
                  "A file from `lockstep credentials`, for TLS and authentication (or set "
                  "LOCKSTEP_CREDENTIALS)")
      ->type_name("FILE");
}

void CommandLine::AddAttached(CLI::App& command) {
  command.add_flag("--attached", attached_)->group("");
}

Result CommandLine::Run(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  // Known before parsing, so that a parsing error is JSON too.
  json_ = std::ranges::find(words, "--json") != words.end();
  if (words.empty()) {
    Print(app_.help());
    return Exit::kBadInput;
  }
  RETURN_IF_ERROR(CheckCommandName(words[0]));
  try {
    app_.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app_.exit(request);
    return Exit::kDone;
  } catch (const CLI::ExtrasError& error) {
    const bool takes_job = words[0] == "train" || words[0] == "submit";
    return BadInput(error.what(),
                    takes_job ? "; to change the job, give --set KEY=VALUE once for each key" : "",
                    "; see --help");
  } catch (const CLI::ParseError& error) {
    return BadInput(error.what(), "; see --help");
  }
  const CLI::App& command = *app_.get_subcommands()[0];
  RETURN_IF_ERROR(CheckNoStrayUrl(command));
  RETURN_IF_ERROR(CheckExamplesExist(command));
  // Through the variable, the processes that this one starts have them too.
  if (!credentials_file_.empty()) setenv(rpc::kCredentialsVariable, credentials_file_.c_str(), 1);
  RETURN_IF_ERROR(UsesNetwork(command) ? rpc::LoadAccess() : absl::OkStatus());
  if (attached_) StopAtEndOfInput();
  return action_();
}

std::vector<CommandWords> CommandLine::Words() {
  std::vector<CommandWords> all;
  for (const CLI::App* command : app_.get_subcommands(nullptr)) {
    if (command->get_group().empty()) continue;
    CommandWords& words = all.emplace_back(command->get_name(), command->get_description());
    for (const CLI::Option* option : command->get_options()) {
      if (!option->get_group().empty())
        std::ranges::copy(option->get_lnames(), std::back_inserter(words.flags));
    }
  }
  return all;
}

absl::Status CommandLine::CheckCommandName(const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app_.get_subcommands(nullptr)) {
    if (command->get_name() == word || word.starts_with('-')) return absl::OkStatus();
    if (!command->get_group().empty()) names.push_back(command->get_name());
  }
  return BadInput("there is no command ", Quoted(word), "; ", Suggest(word, names));
}

}  // namespace lockstep::cli
