#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::cli {

// For the end of a command's help. Empty if it has none.
std::string ExamplesOf(std::string_view command);

struct CommandWords {
  std::string name;
  std::string help;
  // The long ones, without their dashes.
  std::vector<std::string> flags;
};

// For bash, zsh or fish.
std::string CompletionScript(std::string_view shell, const std::vector<CommandWords>& commands);

}  // namespace lockstep::cli
