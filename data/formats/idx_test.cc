#include "data/formats/idx.h"

#include <zlib.h>

#include "base/testing.h"

namespace lockstep::data {
namespace {

using std::string_literals::operator""s;

// Two images of 1x2 pixels.
std::string Images() { return "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02\x00\x33\xFF\x66"s; }
std::string Labels() { return "\0\0\x08\x01\0\0\0\x02\x07\x01"s; }

class Idx : public testing::Test {
 protected:
  Path Write(const std::string& name, const std::string& bytes) {
    Path path = folder_.path() / name;
    Must(CreateFolders(path.parent_path()));
    gzFile file = gzopen(path.c_str(), name.ends_with(".gz") ? "wb" : "wbT");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    return path;
  }

  absl::Status Open(const std::string& images, const std::string& labels) {
    return OpenIdx({Write("images", images), Write("labels", labels)}, true).status();
  }

  TemporaryFolder folder_ = NewFolder();
};

TEST_F(Idx, IsFoundUnderEverySpellingAndRead) {
  Write("raw/train-images.idx3-ubyte", Images());
  Write("raw/train-images-idx3-ubyte.gz", "a gzipped copy loses to the plain one");
  Write("raw/._train-labels-idx1-ubyte", "macOS litter");
  Write("raw/train-labels-idx1-ubyte.gz", Labels());
  Write("raw/T10K-IMAGES-IDX3-UBYTE", Images());
  EXPECT_THAT(FindIdxFiles(folder_.path()), FailsWith("has no t10k-labels-idx1-ubyte"));
  Write("raw/emnist-test-labels-idx1-ubyte", Labels());

  const auto dataset = Must(OpenIdx(Must(FindIdxFiles(folder_.path())).value().train, true));
  Image image;
  ASSERT_OK(dataset->Read(1, image));
  EXPECT_EQ(image.shape, (ImageShape{1, 2, 1}));
  EXPECT_THAT(image.pixels, testing::ElementsAre(1, 0.4F));
  EXPECT_EQ(dataset->Label(0), 7);
  EXPECT_EQ(dataset->classes(), 8);
}

TEST_F(Idx, NamesTheFileAndTheFault) {
  EXPECT_THAT(Open(Images().substr(0, 19), Labels()),
              FailsWith("images: is truncated: its header promises 2 samples, but it holds 1"));
  EXPECT_THAT(Open(Images() + "x", Labels()), FailsWith("images: goes on after the 2 samples"));
  EXPECT_THAT(Open("<html>Not found</html>", Labels()), FailsWith("images: is not an IDX file"));
  EXPECT_THAT(Open(Images(), Images()), FailsWith("labels: has 3 dimensions, but labels have 1"));
  EXPECT_THAT(Open(Images(), "\0\0\x08\x01\0\0\0\x01\x07"s), FailsWith("has 1 label, but images"));
  EXPECT_THAT(Open("\0\0\x08\x03"s + std::string(12, '\xFF'), Labels()), FailsWith("the limit"));
}

TEST_F(Idx, RefusesEveryTruncationAndDamageOfAGzippedFile) {
  const std::string whole = Must(ReadFile(Write("images.gz", Images()), 1000));
  ASSERT_OK(Open(whole, Labels()));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(IsBadInput(Open(whole.substr(0, size), Labels()))) << size;
  }
  std::string damaged = whole;
  damaged[whole.size() - 6] ^= 1;
  EXPECT_THAT(Open(damaged, Labels()), FailsWith("is damaged"));
}

}  // namespace
}  // namespace lockstep::data
