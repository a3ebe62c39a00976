#include "base/file_parts.h"

#include "base/testing.h"

namespace lockstep {
namespace {

std::string RunOf(int64_t offset, const std::string& bytes) {
  return RunPrefix(offset, std::ssize(bytes)) + bytes;
}

absl::StatusOr<std::string> Joined(const std::vector<std::string>& parts, size_t chunk = 1000) {
  const TemporaryFolder folder = Must(TemporaryFolder::Create());
  PartJoiner joiner(Must(PendingFile::In(folder.path())), "id");
  for (const std::string& part : parts) {
    for (size_t at = 0; at < part.size(); at += chunk)
      RETURN_IF_ERROR(joiner.Add(part.substr(at, chunk)));
    RETURN_IF_ERROR(joiner.EndPart());
  }
  RETURN_IF_ERROR(joiner.Commit(folder.path() / "file"));
  return ReadFile(folder.path() / "file", 1000);
}

TEST(PartJoiner, TakesPartsInAnyOrderAndAnyChunks) {
  const std::string start = PartPreamble("id");
  for (size_t chunk = 1; chunk < 60; ++chunk) {
    EXPECT_EQ(Must(Joined({start + RunOf(3, "de"), start, start + RunOf(5, "f") + RunOf(0, "abc")},
                          chunk)),
              "abcdef");
  }
}

TEST(PartJoiner, RefusesWhatIsNotOneWholeFile) {
  const std::string start = PartPreamble("id");
  for (const std::string& part : {start + RunOf(1, "b"), start + RunOf(0, "ab") + RunOf(1, "b"),
                                  start + RunPrefix(0, 5) + "a", start + RunPrefix(-1, 1) + "a",
                                  start + "x", PartPreamble("no") + RunOf(0, "a"), std::string()}) {
    EXPECT_THAT(Joined({part}), FailsWith("do not fit together"));
  }
}

}  // namespace
}  // namespace lockstep
