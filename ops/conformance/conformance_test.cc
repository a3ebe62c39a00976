#include "ops/conformance/conformance.h"

#include "base/testing.h"
#include "ops/defs/elementwise.h"
#include "ops/reference/backend.h"

namespace lockstep::ops {
namespace {

// The reference, but that it has a kernel only for tensors of one element.
class OnlyScalars : public Backend {
 public:
  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const Op& op, const Signature& types) override {
    if (types.outputs[0].elements() > 1) return absl::UnimplementedError("no kernel");
    return inner_->Compile(op, types);
  }
  std::string fingerprint() const override { return "scalars"; }
  int parallel_branches() const override { return 1; }
  int64_t available_bytes() const override { return inner_->available_bytes(); }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return inner_->Allocate(bytes);
  }
  absl::StatusOr<std::unique_ptr<Recording>> Record(Program program) override {
    return inner_->Record(std::move(program));
  }
  absl::Status Upload(std::span<const std::byte> from, Address to) override {
    return inner_->Upload(from, to);
  }
  absl::Status Copy(Address from, Address to, int64_t bytes) override {
    return inner_->Copy(from, to, bytes);
  }
  absl::Status Download(Address from, std::span<std::byte> to) override {
    return inner_->Download(from, to);
  }
  absl::Status Finish() override { return inner_->Finish(); }

 private:
  std::unique_ptr<Backend> inner_ = reference::NewBackend();
};

TEST(KernelChecker, GoesOnAfterAFaultAndCountsThemAll) {
  OnlyScalars backend;
  KernelChecker checker(backend, {});
  checker.Check(Relu{}, {checker.Random({2}, 1)}, 0);
  checker.Check(Relu{}, {checker.Random({1}, 1)}, 0);
  EXPECT_EQ(checker.status(), absl::UnimplementedError("relu [2]: no kernel"));

  for (int64_t size = 3; size <= 12; ++size) checker.Check(Relu{}, {checker.Random({size}, 1)}, 0);
  checker.Check(Add{}, {checker.Random({2}, 1), checker.Random({2}, 2)}, 0);
  const std::string message(checker.status().message());
  EXPECT_THAT(message, testing::StartsWith("relu [2]: no kernel; relu [3]: no kernel; "));
  EXPECT_THAT(message, testing::EndsWith("relu [11]: no kernel; "
                                         "in all, 12 of 13 cases failed (add: 1, relu: 11)"));
}

}  // namespace
}  // namespace lockstep::ops
