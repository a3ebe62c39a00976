#include "base/text.h"

#include "base/testing.h"

namespace lockstep {
namespace {

using std::string_view_literals::operator""sv;

TEST(Suggest, NamesANearChoiceOrListsAll) {
  const std::vector<std::string> choices = {"epochs", "batch_size", "lr"};
  EXPECT_EQ(Suggest("epocs", choices), "did you mean \"epochs\"?");
  EXPECT_EQ(Suggest("batch", choices), "did you mean \"batch_size\"?");
  EXPECT_EQ(Suggest("colour", choices), "the choices are epochs, batch_size, lr");
}

TEST(DecodeText, ReadsWhatEditorsSave) {
  for (const std::string_view saved :
       {"é€\n"sv, "\xEF\xBB\xBFé€\r\n"sv, "\xE9\x80\r"sv, "\xFF\xFE\xE9\x00\xAC\x20\n\x00"sv,
        "\xFE\xFF\x00\xE9\x20\xAC\x00\n"sv, "\xE9\x00\xAC\x20\n\x00"sv}) {
    EXPECT_EQ(Must(DecodeText(saved)), "é€\n");
  }
  EXPECT_EQ(Must(DecodeText("\xFF\xFE\x3D\xD8\x00\xDE"sv)), "😀");
  EXPECT_THAT(DecodeText("\x7F\x45LF\x02\x01"), FailsWith("not a text file"));
}

TEST(Printable, ReplacesControlCharactersAndBrokenBytes) {
  EXPECT_EQ(Printable("é\x1B[2J\n\xFF\xC2\x9B"), "é?[2J???");
}

TEST(Format, Numbers) {
  EXPECT_EQ(WithCommas(-123456), "-123,456");
  EXPECT_EQ(Count(1000, "step"), "1,000 steps");
  EXPECT_EQ(FormatBytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(FormatDuration(3723), "1:02:03");
}

}  // namespace
}  // namespace lockstep
