#pragma once

#include <future>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/file.h"

namespace lockstep::history {

// A command of this program that outlives the process that starts it, and its terminal.
class BackgroundCommand {
 public:
  // `input` becomes its standard input, so a lock that it holds lasts as long as the command.
  static absl::StatusOr<BackgroundCommand> Start(std::vector<std::string> arguments,
                                                 const Descriptor* input = nullptr);

  bool EndsWithin(Duration timeout) const {
    return ended_.wait_for(timeout) == std::future_status::ready;
  }
  // As LastErrorIn gives it.
  std::string LastError() const;

 private:
  BackgroundCommand(Descriptor errors, std::future<void> ended)
      : errors_(std::move(errors)), ended_(std::move(ended)) {}

  Descriptor errors_;
  std::future<void> ended_;
};

// The last line of a command's standard error, without the program's name.
std::string LastErrorIn(std::string_view errors);

}  // namespace lockstep::history
