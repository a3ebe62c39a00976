#include "rpc/address.h"

#include "base/testing.h"

namespace lockstep::rpc {
namespace {

TEST(Address, ParsesAndPrints) {
  for (const std::string text : {"node-1:80", "127.0.0.1:0", "[::1]:65535"}) {
    EXPECT_EQ(Must(Address::Parse(text)).ToString(), text);
  }
  EXPECT_EQ(Must(Address::Parse(":80")).ToString(), "127.0.0.1:80");
  for (const std::string text :
       {"", "80", "host", "host:", "host:65536", "::1:80", "http://a:80"}) {
    EXPECT_THAT(Address::Parse(text), FailsWith("expected an address")) << text;
  }
}

TEST(Address, KnowsLoopbackByNumberAndNotByName) {
  const auto is_loopback = [](const char* host) {
    return Must(Address{host}.Resolve()).IsLoopback();
  };
  EXPECT_TRUE(is_loopback("localhost"));
  EXPECT_TRUE(is_loopback("127.1"));
  EXPECT_FALSE(is_loopback("0.0.0.0"));
  EXPECT_FALSE(is_loopback("0"));
}

TEST(Address, FindsItsOwnHostByRoute) { EXPECT_EQ(OwnHostToward({"127.0.0.1", 9}), "127.0.0.1"); }

}  // namespace
}  // namespace lockstep::rpc
