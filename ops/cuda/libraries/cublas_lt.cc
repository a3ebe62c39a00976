#include <cublasLt.h>

#include "ops/cuda/libraries/libraries.h"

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

absl::StatusOr<cublasLtHandle_t> OpenCublasLt(Libraries& libraries) {
  if (!libraries.cublas_lt) {
    cublasLtHandle_t handle = nullptr;
    RETURN_IF_ERROR(Check(cublasLtCreate(&handle), "starting"));
    libraries.cublas_lt = std::make_shared<CublasLt>();
    libraries.cublas_lt->handle.reset(handle);
  }
  return libraries.cublas_lt->handle.get();
}

class Matmul : public LibraryCall {
 public:
  explicit Matmul(const MatmulProblem& problem) : problem_(problem) {}

  absl::Status Describe() {
    cublasLtMatmulDesc_t operation = nullptr;
    RETURN_IF_ERROR(Check(
        cublasLtMatmulDescCreate(&operation,
                                 problem_.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                 CUDA_R_32F),
        "describing a product"));
    operation_.reset(operation);
    RETURN_IF_ERROR(
        Set(CUBLASLT_MATMUL_DESC_TRANSA, problem_.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    RETURN_IF_ERROR(
        Set(CUBLASLT_MATMUL_DESC_TRANSB, problem_.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE,
                        problem_.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT));
    RETURN_IF_ERROR(DescribeMatrix(problem_.a, a_));
    RETURN_IF_ERROR(DescribeMatrix(problem_.b, b_));
    return DescribeMatrix(problem_.d, d_);
  }

  // Takes the heuristics' first choice, of those that do not add partial sums in place.
  absl::Status Choose(cublasLtHandle_t handle) {
    // The heuristics look at how these are aligned, and do not read them.
    alignas(256) static std::array<char, 256> aligned;
    std::array<void*, MatmulProblem::kTensors> tensors = {};
    tensors.fill(aligned.data());
    RETURN_IF_ERROR(SetPointers(tensors));
    cublasLtMatmulPreference_t preference = nullptr;
    RETURN_IF_ERROR(Check(cublasLtMatmulPreferenceCreate(&preference), "planning a product"));
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      return Check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value),
                   "planning a product");
    };
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{32} << 20));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem_.a.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem_.b.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem_.d.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem_.d.alignment));
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, operation_.get(), a_.get(), b_.get(), d_.get(),
                                       d_.get(), preference, 1, &choice_, &found);
    const bool none = status == CUBLAS_STATUS_SUCCESS && found == 0;
    RETURN_IF_ERROR(Check(none ? CUBLAS_STATUS_NOT_SUPPORTED : status, "planning a product"));
    workspace_bytes = static_cast<int64_t>(choice_.workspaceSize);
    return NameChoice();
  }

  absl::Status Start(Libraries& libraries, std::span<void* const> tensors, void* workspace,
                     cudaStream_t stream) const override {
    using enum MatmulProblem::Tensor;
    ASSIGN_OR_RETURN(cublasLtHandle_t handle, OpenCublasLt(libraries));
    RETURN_IF_ERROR(SetPointers(tensors));
    const float kept = problem_.adds ? 1 : 0;
    return Check(cublasLtMatmul(handle, operation_.get(), &problem_.scale, tensors[kA], a_.get(),
                                tensors[kB], b_.get(), &kept, tensors[kD], d_.get(), tensors[kD],
                                d_.get(), &choice_.algo, workspace, choice_.workspaceSize, stream),
                 "launching a product");
  }

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  template <class T>
  absl::Status Set(cublasLtMatmulDescAttributes_t name, T value) const {
    return Check(cublasLtMatmulDescSetAttribute(operation_.get(), name,
                                                static_cast<const void*>(&value), sizeof(T)),
                 "describing a product");
  }

  // Some operands are part of the description.
  absl::Status SetPointers(std::span<void* const> tensors) const {
    using enum MatmulProblem::Tensor;
    if (problem_.has_bias) {
      RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, tensors[kBias]));
    }
    if (!problem_.has_scales) return absl::OkStatus();
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, tensors[kScaleOfA]));
    return Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, tensors[kScaleOfB]);
  }

  absl::Status DescribeMatrix(const MatmulProblem::Matrix& matrix, Layout& to) const {
    cublasLtMatrixLayout_t layout = nullptr;
    RETURN_IF_ERROR(Check(cublasLtMatrixLayoutCreate(&layout, matrix.type, matrix.rows,
                                                     matrix.columns, matrix.column_step),
                          "describing a matrix"));
    to.reset(layout);
    if (problem_.batch == 1) return absl::OkStatus();
    const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      return Check(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof value),
                   "describing a batch");
    };
    RETURN_IF_ERROR(set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem_.batch));
    return set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_step);
  }

  // By its documented attributes, since its bytes may have padding.
  absl::Status NameChoice() {
    engine = "matmul";
    for (const auto name : {CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID,
                            CUBLASLT_ALGO_CONFIG_SPLITK_NUM, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME,
                            CUBLASLT_ALGO_CONFIG_STAGES_ID, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION}) {
      int32_t value = 0;
      size_t written = 0;
      RETURN_IF_ERROR(Check(
          cublasLtMatmulAlgoConfigGetAttribute(&choice_.algo, name, &value, sizeof value, &written),
          "naming an algorithm"));
      absl::StrAppend(&engine, " ", value);
    }
    return absl::OkStatus();
  }

  const MatmulProblem problem_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout a_;
  Layout b_;
  Layout d_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

}  // namespace

Planned PlanCall(const MatmulProblem& problem, Libraries& libraries) {
  auto matmul = std::make_shared<Matmul>(problem);
  RETURN_IF_ERROR(matmul->Describe());
  // Its heuristics cannot be asked about a GPU that is not there.
  if (!libraries.described_gpu.empty()) return matmul;
  ASSIGN_OR_RETURN(cublasLtHandle_t planner, OpenCublasLt(libraries));
  RETURN_IF_ERROR(matmul->Choose(planner));
  return matmul;
}

std::string CublasLtVersion() {
  const size_t version = cublasLtGetVersion();
  return absl::StrCat("cuBLASLt ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace lockstep::ops::cuda
