#pragma once

#include <functional>

#include "ops/backend.h"
#include "ops/cuda/entry.h"
#include "ops/cuda/kernels/product.h"
#include "ops/cuda/kernels/site.h"

namespace lockstep::ops::cuda {

class Cudnn;
class CublasLt;

// Handles of the libraries, which no two streams may share. Each opens at its first use, since that
// is slow and small models need neither.
struct Libraries {
  std::shared_ptr<Cudnn> cudnn;
  std::shared_ptr<CublasLt> cublas_lt;
};

struct DeviceKernel : Kernel {
  int64_t workspace_bytes() const override { return workspace; }

  // Puts the work in the site's stream, which is being captured.
  std::function<absl::Status(Site&, Libraries&)> start;
  int64_t workspace = 0;
  // Of the first output.
  int64_t elements = 0;
  // Then a site may have only one branch.
  bool calls_library = false;
  bool honours_mask = false;
  bool is_relu_grad = false;
};

absl::StatusOr<DeviceKernel> Build(const Op& op, const Signature& types, Products products,
                                   Libraries& libraries);

// These two leave out the bias, its gradient and the ReLU.
absl::StatusOr<DeviceKernel> BuildWithCudnn(const Product& product, Libraries& libraries);
absl::StatusOr<DeviceKernel> BuildWithCublasLt(const Product& product, Libraries& libraries);

// "cuDNN 9.19.0" and "cuBLASLt 13.1.0".
std::string CudnnVersion();
std::string CublasLtVersion();

}  // namespace lockstep::ops::cuda
