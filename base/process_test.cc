#include "base/process.h"

#include "base/testing.h"

namespace lockstep {
namespace {

using std::chrono_literals::operator""s;

std::unique_ptr<ChildProcess> Shell(const std::string& script) {
  return Must(ChildProcess::Start(
      {.program = "/bin/sh", .arguments = {"sh", "-c", script}, .environment = {"HOME=given"}}));
}

TEST(ChildProcess, TalksOverItsChannelAndReportsItsExit) {
  const auto child = Shell("read word; echo $word $HOME; exit 3");
  ASSERT_OK(child->channel().WriteAll("hello\n"));
  EXPECT_EQ(Must(child->Read(30s)), "hello given\n");
  EXPECT_EQ(child->Wait(30s), "exited with 3");
  EXPECT_TRUE(absl::IsOutOfRange(child->Read(30s).status()));
}

TEST(ChildProcess, NamesTheSignalThatKilledIt) {
  const auto child = Shell("read word");
  EXPECT_EQ(child->Wait(0s), std::nullopt);
  child->Signal(SIGKILL);
  EXPECT_EQ(child->Wait(30s), "was killed by SIGKILL");
}

}  // namespace
}  // namespace lockstep
