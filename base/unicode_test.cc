#include "base/unicode.h"

#include "base/testing.h"

namespace lockstep {
namespace {

using std::string_view_literals::operator""sv;

TEST(DecodeText, ReadsWhatEditorsSave) {
  for (const std::string_view saved :
       {"é€\n"sv, "\xEF\xBB\xBFé€\r\n"sv, "\xE9\x80\r"sv, "\xFF\xFE\xE9\x00\xAC\x20\n\x00"sv,
        "\xFE\xFF\x00\xE9\x20\xAC\x00\n"sv, "\xE9\x00\xAC\x20\n\x00"sv}) {
    EXPECT_EQ(Must(DecodeText(saved)), "é€\n");
  }
  EXPECT_EQ(Must(DecodeText("\xFF\xFE\x3D\xD8\x00\xDE"sv)), "😀");
  EXPECT_THAT(DecodeText("\x7F\x45LF\x02\x01"), FailsWith("not a text file"));
  EXPECT_THAT(DecodeText("a\r\n\x1B[0m"), FailsWith("line 2 has the control character 0x1b"));
}

TEST(Nfkc, MakesOneOfEachSpelling) {
  EXPECT_EQ(Nfkc("cafe\u0301"), Nfkc(DecodeName("caf\xE9")));
  EXPECT_EQ(Nfkc("\uFF11\uFB01"), "1fi");
}

}  // namespace
}  // namespace lockstep
