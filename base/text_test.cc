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
