#include "ops/cuda/cublas_lt.h"

#include <cublasLt.h>

#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

class CublasLt {
 public:
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
};

namespace {

absl::Status Check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  const bool unsupported = status == CUBLAS_STATUS_NOT_SUPPORTED;
  return {unsupported ? absl::StatusCode::kUnimplemented : absl::StatusCode::kInternal,
          absl::StrCat("cuBLASLt failed while ", doing, ": ", cublasLtGetStatusString(status))};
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

struct MatrixTypes {
  cudaDataType_t left;
  cudaDataType_t right;
  cudaDataType_t result;
};

// cuBLASLt is column-major, so it sees each of our matrices transposed. It therefore computes the
// transposed result, with our second input as its first factor.
class Multiplication {
 public:
  size_t workspace_bytes() const { return choice_.workspaceSize; }

  absl::Status Describe(const GemmProblem& product, MatrixTypes types, bool adds_bias) {
    const cublasComputeType_t arithmetic =
        product.dtype == DType::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t operation = nullptr;
    RETURN_IF_ERROR(Check(cublasLtMatmulDescCreate(&operation, arithmetic, CUDA_R_32F),
                          "describing a product"));
    operation_.reset(operation);
    adds_bias_ = adds_bias;
    if (adds_bias) {
      RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    }
    RETURN_IF_ERROR(DescribeFactor(product.columns(), product.depth(),
                                   product.pass == Pass::kForward, CUBLASLT_MATMUL_DESC_TRANSA,
                                   types.right, first_));
    RETURN_IF_ERROR(DescribeFactor(product.depth(), product.rows(),
                                   product.pass == Pass::kWeightGrad, CUBLASLT_MATMUL_DESC_TRANSB,
                                   types.left, second_));
    return DescribeMatrix(product.columns(), product.rows(), types.result, result_);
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
    if (adds_bias_) {
      RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.input[2]));
    }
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

  template <class T>
  absl::Status Set(cublasLtMatmulDescAttributes_t name, T value) const {
    return Check(cublasLtMatmulDescSetAttribute(operation_.get(), name,
                                                static_cast<const void*>(&value), sizeof(T)),
                 "describing a product");
  }

  static absl::Status DescribeMatrix(int64_t height, int64_t width, cudaDataType_t type,
                                     Matrix& to) {
    cublasLtMatrixLayout_t layout = nullptr;
    RETURN_IF_ERROR(Check(cublasLtMatrixLayoutCreate(&layout, type, height, width, height),
                          "describing a matrix"));
    to.reset(layout);
    return absl::OkStatus();
  }

  // The sizes are those after any transposing.
  absl::Status DescribeFactor(int64_t m, int64_t n, bool transposed,
                              cublasLtMatmulDescAttributes_t which, cudaDataType_t type,
                              Matrix& to) const {
    RETURN_IF_ERROR(Set(which, transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    return transposed ? DescribeMatrix(n, m, type, to) : DescribeMatrix(m, n, type, to);
  }

  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Matrix first_;
  Matrix second_;
  Matrix result_;
  bool adds_bias_ = false;
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

absl::StatusOr<DeviceKernel> Multiply(const GemmProblem& product, MatrixTypes types, bool adds_bias,
                                      Libraries& libraries) {
  const auto multiplication = std::make_shared<Multiplication>();
  RETURN_IF_ERROR(multiplication->Describe(product, types, adds_bias));
  ASSIGN_OR_RETURN(cublasLtHandle_t planner, Open(libraries));
  RETURN_IF_ERROR(multiplication->Choose(planner));

  DeviceKernel kernel;
  kernel.calls_library = true;
  kernel.workspace = static_cast<int64_t>(multiplication->workspace_bytes());
  kernel.start = [multiplication](LaunchContext& context, Libraries& of_stream) -> absl::Status {
    ASSIGN_OR_RETURN(cublasLtHandle_t handle, Open(of_stream));
    context.after_own_kernel = false;
    return multiplication->Start(handle, context.branches.at[0], context.stream);
  };
  return kernel;
}

}  // namespace

absl::StatusOr<DeviceKernel> BuildWithCublasLt(const GemmProblem& product, bool adds_bias,
                                               Libraries& libraries) {
  const cudaDataType_t type = product.dtype == DType::kBf16  ? CUDA_R_16BF
                              : product.dtype == DType::kF16 ? CUDA_R_16F
                                                             : CUDA_R_32F;
  return Multiply(product, {type, type, type}, adds_bias, libraries);
}

absl::StatusOr<DeviceKernel> BuildWithCublasLt(const Fp8Product& fp8, Libraries& libraries) {
  const GemmProblem padded = {Pass::kForward,
                              OnePixel({{fp8.rows(), fp8.depth()}}, {{fp8.rows(), fp8.columns()}})};
  const cudaDataType_t left = fp8.product.pass == Pass::kForward ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
  const MatrixTypes types = fp8.native ? MatrixTypes{left, CUDA_R_8F_E4M3, CUDA_R_32F}
                                       : MatrixTypes{CUDA_R_16F, CUDA_R_16F, CUDA_R_32F};
  return Multiply(padded, types, false, libraries);
}

std::string CublasLtVersion() {
  const size_t version = cublasLtGetVersion();
  return absl::StrCat("cuBLASLt ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace lockstep::ops::cuda
