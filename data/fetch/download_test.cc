#include "data/fetch/download.h"

#include <cstdlib>

#include "base/testing.h"

namespace lockstep::data {
namespace {

TEST(Unpack, GivesAllOfAnArchiveOrNothing) {
  const TemporaryFolder folder = NewFolder();
  const Path& in = folder.path();
  const std::string name(120, 'n');
  ASSERT_OK(CreateFolders(in / "set"));
  ASSERT_OK(WriteFileAtomically(in / "set" / name, std::string(700, 'x')));
  ASSERT_OK(WriteFileAtomically(in / "set/other.bin", "other"));
  // NOLINTNEXTLINE: the real tar is the peer here.
  ASSERT_EQ(std::system(absl::StrCat("cd '", in.string(), "' && tar czf a.tar.gz set").c_str()), 0);
  ASSERT_OK(Unpack(in / "a.tar.gz", in / "whole"));
  EXPECT_EQ(Must(ReadFile(in / "whole" / name, 999)), std::string(700, 'x'));
  EXPECT_EQ(Must(ReadFile(in / "whole/other.bin", 999)), "other");

  std::filesystem::resize_file(in / "a.tar.gz", 120);
  EXPECT_FALSE(Unpack(in / "a.tar.gz", in / "part").ok());
  EXPECT_EQ(Entries(in).size(), 3);
}

}  // namespace
}  // namespace lockstep::data
