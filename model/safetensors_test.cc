#include "model/safetensors.h"

#include "base/testing.h"

namespace lockstep::model {
namespace {

using ::testing::ElementsAre;

std::string WithHeader(const std::string& header) {
  return absl::StrCat(ViewOf(std::vector<uint64_t>{header.size()}), header, "12345678");
}

TEST(Safetensors, ReadsBackWhatItWritesAndWidensSmallFloats) {
  const std::vector<float> singles = {1.5, -2};
  const std::vector<uint16_t> halves = {0x3E00, 0xC000};
  const std::string file = SerializeSafetensors({{"a", {"F16", {2}, ViewOf(halves)}},
                                                 {"b", {"F32", {2, 1}, ViewOf(singles)}},
                                                 {"c", {"BF16", {2}, ViewOf(halves)}}});
  const StoredTensors tensors = Must(ParseSafetensors(file));
  EXPECT_THAT(tensors.at("b").shape, ElementsAre(2, 1));
  EXPECT_THAT(Must(ToFloats(tensors.at("a"))), ElementsAre(1.5, -2));
  EXPECT_THAT(Must(ToFloats(tensors.at("b"))), ElementsAre(1.5, -2));
  EXPECT_THAT(Must(ToFloats(tensors.at("c"))), ElementsAre(0.125, -2));
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_FALSE(ParseSafetensors(file.substr(0, size)).ok()) << size;
  }
}

TEST(Safetensors, RefusesHeadersThatLie) {
  for (const auto& [entry, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})", "does not match its shape"},
           {R"({"dtype":"F32","shape":[1],"data_offsets":[8,4]})", "does not match its shape"},
           {R"({"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]})", "not match"},
           {R"({"dtype":"F32","shape":[-2],"data_offsets":[0,8]})", "needs a dtype, a shape"},
           {R"({"dtype":"F32","shape":[3],"data_offsets":[0,12]})", "truncated"},
           {std::string(100000, '[') + std::string(100000, ']'), "nested over 64 deep"},
           {R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
            R"("v":{"dtype":"F32","shape":[2],"data_offsets":[0,8]})",
            "overlap"},
           {"{", "not valid JSON"}}) {
    EXPECT_THAT(ParseSafetensors(WithHeader("{\"w\":" + entry + "}")), FailsWith(message));
  }
}

TEST(Safetensors, ReadsManySiblingObjectsInLinearTime) {
  std::string header = R"({"w":[{})";
  for (int i = 0; i < 500'000; ++i) header += ",{}";
  EXPECT_THAT(ParseSafetensors(WithHeader(header + "]}")), FailsWith("needs a dtype"));
}

}  // namespace
}  // namespace lockstep::model
