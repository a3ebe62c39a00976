#include "data/formats/upload_archive.h"

#include "base/testing.h"

namespace lockstep::data {
namespace {

using std::string_literals::operator""s;

TEST(UploadArchive, ComesBackWholeInPiecesOfAnySize) {
  const TemporaryFolder source = NewFolder();
  Must(CreateFolders(source.path() / "set/a b"));
  Must(WriteFileAtomically(source.path() / "set/a b/1.png", "one\0two"s));
  Must(WriteFileAtomically(source.path() / "set/empty", ""));
  Must(WriteFileAtomically(source.path() / "set/.hidden", "secret"));
  v1::DataSpec spec;
  spec.set_path(source.path() / "set");
  for (const int64_t piece : {1, 7, 1000}) {
    const TemporaryFolder target = NewFolder();
    Unpacker unpacker(target.path());
    ASSERT_OK(
        Must(UploadArchive::Gather(spec)).Write(piece, std::bind_front(&Unpacker::Add, &unpacker)));
    ASSERT_OK(unpacker.Finish());
    const Path unpacked = InUpload(spec, target.path()).path();
    EXPECT_EQ(Must(ReadFile(unpacked / "a b/1.png", 99)), "one\0two"s);
    EXPECT_THAT(Entries(unpacked), testing::ElementsAre(unpacked / "a b", unpacked / "empty"));
  }
}

TEST(UploadArchive, CountsAListedImageOnce) {
  const TemporaryFolder source = NewFolder();
  const std::string list = "file,label\na.png,cat\nb.png,dog\na.png,cat\n";
  Must(WriteFileAtomically(source.path() / "train.csv", list));
  Must(WriteFileAtomically(source.path() / "a.png", "12345"));
  Must(WriteFileAtomically(source.path() / "b.png", "678"));
  for (const Path& path : {source.path(), source.path() / "train.csv"}) {
    v1::DataSpec spec;
    spec.set_path(path);
    EXPECT_EQ(Must(UploadArchive::Gather(spec)).bytes(), std::ssize(list) + 8);
  }
}

TEST(UploadArchive, RefusesLinksThatFanOut) {
  const TemporaryFolder source = NewFolder();
  Must(CreateFolders(source.path() / "0"));
  for (int level = 1; level <= 30; ++level) {
    const Path folder = source.path() / absl::StrCat(level);
    Must(CreateFolders(folder));
    for (const char* name : {"a", "b"})
      std::filesystem::create_directory_symlink(source.path() / absl::StrCat(level - 1),
                                                folder / name);
  }
  v1::DataSpec spec;
  spec.set_path(source.path() / "30");
  EXPECT_THAT(UploadArchive::Gather(spec), FailsWith("is reached through links in over 100 ways"));
  EXPECT_THAT(Folder::Scan(spec.path()).Walk("", nullptr), FailsWith("in over 100 ways"));
}

TEST(Unpacker, RefusesNamesThatLeadOutAndArchivesThatAreCutShort) {
  const TemporaryFolder target = NewFolder();
  for (const std::string& header :
       {"1 ../out"s, "1 a/../../out"s, "1 " + (target.path() / "out").string(), "-1 a"s, "1 "s,
        "a"s}) {
    EXPECT_THAT(Unpacker(target.path() / "in").Add("lockstep parcel 1\n" + header + "\0x"s),
                FailsWith("cannot be unpacked"));
  }
  EXPECT_THAT(Entries(target.path()), testing::IsEmpty());
  EXPECT_THAT(Unpacker(target.path()).Add("lockstep parcel 2\n"),
              FailsWith("no parcel of this version"));
  Unpacker unpacker(target.path());
  ASSERT_OK(unpacker.Add("lockstep parcel 1\n5 a\0xy"s));
  EXPECT_THAT(unpacker.Finish(), FailsWith("cut short"));
}

}  // namespace
}  // namespace lockstep::data
