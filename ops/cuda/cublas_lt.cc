#include <cublasLt.h>

#include "ops/cuda/kernel.h"
#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

class CublasLt {
 public:
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
};

namespace {

absl::Status Check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("cuBLASLt failed while ", doing, ": ", cublasLtGetStatusString(status)));
}

absl::StatusOr<cublasLtHandle_t> Open(Libraries& libraries) {
  if (!libraries.cublas_lt) {
    cublasLtHandle_t handle = nullptr;
    RETURN_IF_ERROR(Check(cublasLtCreate(&handle), "starting"));
    libraries.cublas_lt = std::make_shared<CublasLt>();
    libraries.cublas_lt->handle.reset(handle);
  }
  return libraries.cublas_lt->handle.get();
}

// cuBLASLt is column-major, so it sees each of our matrices transposed. It therefore computes the
// transposed result, with our second input as its first factor.
class Multiplication {
 public:
  size_t workspace_bytes() const { return choice_.workspaceSize; }

  absl::Status Describe(const Product& product) {
    cublasLtMatmulDesc_t operation = nullptr;
    RETURN_IF_ERROR(Check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                          "describing a product"));
    operation_.reset(operation);
    RETURN_IF_ERROR(DescribeFactor(product.columns(), product.depth(),
                                   product.pass == Pass::kForward, CUBLASLT_MATMUL_DESC_TRANSA,
                                   first_));
    RETURN_IF_ERROR(DescribeFactor(product.depth(), product.rows(),
                                   product.pass == Pass::kWeightGrad, CUBLASLT_MATMUL_DESC_TRANSB,
                                   second_));
    return DescribeMatrix(product.columns(), product.rows(), result_);
  }

  // Takes the heuristics' first choice, of those that do not add partial sums in place.
  absl::Status Choose(cublasLtHandle_t handle) {
    constexpr uint64_t kMaxWorkspace = 32 << 20;
    constexpr uint32_t kReductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    cublasLtMatmulPreference_t wishes = nullptr;
    RETURN_IF_ERROR(Check(cublasLtMatmulPreferenceCreate(&wishes), "planning a product"));
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(wishes);
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      return Check(cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof value),
                   "planning a product");
    };
    RETURN_IF_ERROR(wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace));
    RETURN_IF_ERROR(wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, kReductions));
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, operation_.get(), first_.get(), second_.get(),
                                       result_.get(), result_.get(), wishes, 1, &choice_, &found);
    const bool none = status == CUBLAS_STATUS_SUCCESS && found == 0;
    return Check(none ? CUBLAS_STATUS_NOT_SUPPORTED : status, "planning a product");
  }

  absl::Status Start(cublasLtHandle_t handle, const Pointers& at, cudaStream_t stream) const {
    const float one = 1;
    const float zero = 0;
    return Check(
        cublasLtMatmul(handle, operation_.get(), &one, at.input[1], first_.get(), at.input[0],
                       second_.get(), &zero, at.output[0], result_.get(), at.output[0],
                       result_.get(), &choice_.algo, at.workspace, choice_.workspaceSize, stream),
        "launching a product");
  }

 private:
  using Matrix = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  static absl::Status DescribeMatrix(int64_t height, int64_t width, Matrix& to) {
    cublasLtMatrixLayout_t layout = nullptr;
    RETURN_IF_ERROR(Check(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, height, width, height),
                          "describing a matrix"));
    to.reset(layout);
    return absl::OkStatus();
  }

  // The sizes are those after any transposing.
  absl::Status DescribeFactor(int64_t m, int64_t n, bool transposed,
                              cublasLtMatmulDescAttributes_t which, Matrix& to) const {
    const cublasOperation_t how = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    RETURN_IF_ERROR(Check(cublasLtMatmulDescSetAttribute(operation_.get(), which, &how, sizeof how),
                          "describing a product"));
    return transposed ? DescribeMatrix(n, m, to) : DescribeMatrix(m, n, to);
  }

  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Matrix first_;
  Matrix second_;
  Matrix result_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

}  // namespace

absl::StatusOr<DeviceKernel> BuildWithCublasLt(const Product& product, Libraries& libraries) {
  const auto multiplication = std::make_shared<Multiplication>();
  RETURN_IF_ERROR(multiplication->Describe(product));
  ASSIGN_OR_RETURN(cublasLtHandle_t planner, Open(libraries));
  RETURN_IF_ERROR(multiplication->Choose(planner));

  DeviceKernel kernel;
  kernel.calls_library = true;
  kernel.workspace = static_cast<int64_t>(multiplication->workspace_bytes());
  kernel.start = [multiplication](Site& site, Libraries& of_stream) -> absl::Status {
    ASSIGN_OR_RETURN(cublasLtHandle_t handle, Open(of_stream));
    site.after_own_kernel = false;
    return multiplication->Start(handle, site.branches.at[0], site.stream);
  };
  return kernel;
}

std::string CublasLtVersion() {
  const size_t version = cublasLtGetVersion();
  return absl::StrCat("cuBLASLt ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace lockstep::ops::cuda
