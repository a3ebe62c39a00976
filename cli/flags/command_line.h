#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "cli/exit.h"
#include "cli/output/help.h"

namespace lockstep::cli {

// Parses the arguments, and runs the command that they name.
class CommandLine {
 public:
  CommandLine();

  // Adds a group of commands, whose constructor declares them, and which holds their flags' values.
  template <class Group>
  void Add() {
    groups_.push_back(std::make_shared<Group>(*this));
  }
  // One with no heading is left out of the help.
  CLI::App& Command(const std::string& heading, const std::string& name, const std::string& help,
                    std::function<Result()> action);
  void AddCredentials(CLI::App& command);
  // For `lockstep.fit`, so that training stops if Python dies.
  void AddAttached(CLI::App& command);

  Result Run(int argc, char** argv);

  bool json() const { return json_; }
  // Whether Python is the caller.
  bool attached() const { return attached_; }
  std::vector<CommandWords> Words();

 private:
  absl::Status CheckCommandName(const std::string& word);

  CLI::App app_{"Distributed training that gives the same weights however many workers run.",
                "lockstep"};
  std::vector<std::shared_ptr<void>> groups_;
  std::function<Result()> action_;
  std::string credentials_file_;
  bool json_ = false;
  bool attached_ = false;
};

void AddLocalCommands(CommandLine& line);
void AddClusterCommands(CommandLine& line);
void AddServiceCommands(CommandLine& line);

}  // namespace lockstep::cli
