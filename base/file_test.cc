#include "base/file.h"

#include <sys/stat.h>

#include "base/testing.h"

namespace lockstep {
namespace {

TEST(PendingFile, LeavesNothingUnlessCommitted) {
  const TemporaryFolder folder = NewFolder();
  {
    const PendingFile file = Must(PendingFile::In(folder.path()));
    ASSERT_OK(file.Append("half"));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(WriteFileAtomically, WritesThroughALinkAndReplacesNoPipe) {
  const TemporaryFolder folder = NewFolder();
  ASSERT_OK(WriteFileAtomically(folder.path() / "target", "old"));
  std::filesystem::create_symlink("target", folder.path() / "link");
  ASSERT_OK(WriteFileAtomically(folder.path() / "link", "new"));
  EXPECT_EQ(Must(ReadFile(folder.path() / "target", 5)), "new");
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(WriteFileAtomically(folder.path() / "pipe", ""), FailsWith("not a regular file"));
}

TEST(ReadInChunks, HandsOnEveryByteOrStopsAtAnError) {
  const TemporaryFolder folder = NewFolder();
  const std::string bytes = std::string(1 << 20, 'a') + "end";
  ASSERT_OK(WriteFileAtomically(folder.path() / "a", bytes));
  std::string read;
  ASSERT_OK(ReadInChunks(folder.path() / "a", [&](std::string_view chunk) {
    read += chunk;
    return absl::OkStatus();
  }));
  EXPECT_TRUE(read == bytes);
  EXPECT_THAT(ReadInChunks(folder.path() / "a", [](std::string_view) { return BadInput("full"); }),
              FailsWith("full"));
}

TEST(ReadFile, ReadsUpToItsLimit) {
  const TemporaryFolder folder = NewFolder();
  ASSERT_OK(WriteFileAtomically(folder.path() / "a", "12345"));
  EXPECT_EQ(Must(ReadFile(folder.path() / "a", 5)), "12345");
  EXPECT_THAT(ReadFile(folder.path() / "a", 4), FailsWith("limit of 4 bytes"));
}

TEST(ReadFile, DoesNotWaitOnAPipe) {
  const TemporaryFolder folder = NewFolder();
  ASSERT_EQ(mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(ReadFile(folder.path() / "pipe", 5), FailsWith("not a regular file"));
}

TEST(IsInside, SeesThroughDotsLinksAndSharedPrefixes) {
  const TemporaryFolder folder = NewFolder();
  const Path root = folder.path() / "data";
  ASSERT_OK(CreateFolders(root / "set"));
  std::filesystem::create_directory_symlink(folder.path(), root / "out");
  EXPECT_TRUE(IsInside(root, root / ""));
  EXPECT_TRUE(IsInside(root / "set" / "new", root));
  EXPECT_FALSE(IsInside(root / "..", root));
  EXPECT_FALSE(IsInside(root / "out" / "secret", root));
  EXPECT_FALSE(IsInside(folder.path() / "data2", root));
}

}  // namespace
}  // namespace lockstep
