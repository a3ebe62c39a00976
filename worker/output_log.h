#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::worker {

// Cuts a trainer's standard error into printable lines. One that never stops talking is passed on
// only so far, but its last lines are kept.
class OutputLog {
 public:
  std::vector<std::string> Add(std::string_view bytes);
  // What is left once the trainer has gone.
  std::vector<std::string> Finish();

 private:
  void EndLine(std::vector<std::string>& lines);

  std::string line_;
  int64_t count_ = 0;
  int64_t dropped_ = 0;
  std::deque<std::string> tail_;
};

}  // namespace lockstep::worker
