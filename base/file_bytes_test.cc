#include "base/file_bytes.h"

#include <unistd.h>

#include <fstream>

#include "base/sha256.h"
#include "base/testing.h"

namespace lockstep {
namespace {

int64_t ResidentFileBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages >> pages;
  return pages * getpagesize();
}

TEST(FileBytes, OutlastTheirFileAndLeaveMemoryOnceRead) {
  const TemporaryFolder folder = Must(TemporaryFolder::Create());
  const std::string contents(48 << 20, 'x');
  const std::string digest = Sha256().Add(contents).Finish();
  ASSERT_OK(WriteFileAtomically(folder.path() / "file", contents));
  const FileBytes bytes = Must(FileBytes::Map(folder.path() / "file"));
  RemoveFile(folder.path() / "file");
  const int64_t before = ResidentFileBytes();
  EXPECT_EQ(bytes.sha256(), digest);
  EXPECT_LT(ResidentFileBytes() - before, 8 << 20);
  EXPECT_TRUE(bytes.view() == contents);
}

TEST(FileBytes, KeepWhatIsNotMapped) {
  const FileBytes bytes(std::string(8 << 20, 'x'));
  ReleasePages(bytes);
  EXPECT_EQ(bytes.view().find_first_not_of('x'), std::string::npos);
}

}  // namespace
}  // namespace lockstep
