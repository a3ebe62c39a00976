// cuBLASLt's matrix product, which is column-major.

#include <cublasLt.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <bit>
#include <cstring>

#include "ops/cuda/emulator/machine.h"

using namespace lockstep::emulator;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct cublasLtContext {
  int device;
};

namespace {

constexpr cublasStatus_t kOk = CUBLAS_STATUS_SUCCESS;
constexpr cublasStatus_t kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr size_t kWorkspaceBytes = 4096;

struct Matrix {
  int width() const { return type == CUDA_R_32F ? 4 : is_fp8() ? 1 : 2; }
  bool is_fp8() const { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
  int64_t bytes() const { return ((columns - 1) * stride + rows) * width(); }

  template <class Visit>
  void WithElement(const void* data, int64_t row, int64_t column, const Visit& visit) const {
    void* at = static_cast<char*>(const_cast<void*>(data)) + (column * stride + row) * width();
    if (type == CUDA_R_32F) visit(*static_cast<float*>(at));
    if (type == CUDA_R_16F) visit(*static_cast<__half*>(at));
    if (type == CUDA_R_16BF) visit(*static_cast<__nv_bfloat16*>(at));
    if (type == CUDA_R_8F_E4M3) visit(*static_cast<__nv_fp8_e4m3*>(at));
    if (type == CUDA_R_8F_E5M2) visit(*static_cast<__nv_fp8_e5m2*>(at));
  }

  // Its rows, or its columns, one after another. TF32 is cut off here, and not rounded.
  std::vector<float> Lines(const void* data, bool by_column, bool tf32) const {
    std::vector<float> values(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      WithElement(data, by_column ? i % rows : i / columns, by_column ? i / rows : i % columns,
                  [&](auto element) { values[i] = static_cast<float>(element); });
      if (tf32) values[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(values[i]) & ~0x1FFFU);
    }
    return values;
  }

  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

struct Operation {
  cublasComputeType_t arithmetic;
  int32_t transposes_a = CUBLAS_OP_N;
  int32_t transposes_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

struct Wishes {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <class T>
T& As(void* handle) {
  return *static_cast<T*>(handle);
}

template <class Handle, class T>
cublasStatus_t Create(Handle* handle, const T& value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return kOk;
}

template <class T>
cublasStatus_t Destroy(void* handle) {
  delete static_cast<T*>(handle);
  return kOk;
}

template <class T>
cublasStatus_t Set(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return Violation(kInvalid, "an attribute has another size");
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return kOk;
}

cublasStatus_t CheckProduct(const cublasLtContext& handle, const Operation& how, const Matrix& a,
                            const Matrix& b, const Matrix& d) {
  const int capability = Gpus()[handle.device].capability;
  if (handle.device != CurrentDevice()) return Violation(kInvalid, "the handle is another GPU's");
  const auto [m, k] =
      how.transposes_a ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
  const auto [n, depth] =
      how.transposes_b ? std::pair(b.rows, b.columns) : std::pair(b.columns, b.rows);
  if (m != d.rows || n != d.columns || k != depth)
    return Violation(kInvalid, "the shapes do not fit");
  if (how.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
      (how.epilogue != CUBLASLT_EPILOGUE_BIAS || a.type != CUDA_R_32F)) {
    return Violation(kUnsupported, "only an fp32 product's bias is known here");
  }
  if (!a.is_fp8() || !b.is_fp8()) {
    const bool fits = a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F) &&
                      (a.type != CUDA_R_16BF || capability >= 80);
    return fits ? kOk : Violation(kUnsupported, "the GPU has no product of these types");
  }
  if (capability < 89 || !how.transposes_a || how.transposes_b ||
      how.arithmetic != CUBLAS_COMPUTE_32F ||
      (a.type == CUDA_R_8F_E5M2 && b.type == CUDA_R_8F_E5M2)) {
    return Violation(kUnsupported, "FP8 needs sm_89, the TN layout, fp32 sums and an E4M3 factor");
  }
  for (const Matrix& matrix : {a, b, d}) {
    if (matrix.rows * matrix.width() % 16 != 0 || matrix.stride * matrix.width() % 16 != 0) {
      return Violation(kUnsupported, "FP8 needs columns of whole 16 bytes");
    }
  }
  return kOk;
}

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a rule was broken"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* it) {
  return Create(it, cublasLtContext{CurrentDevice()});
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* it) {
  return Create(it, Wishes());
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* it, cublasComputeType_t arithmetic,
                                        cudaDataType_t scale) {
  return scale == CUDA_R_32F ? Create(it, Operation{arithmetic})
                             : Violation(kInvalid, "alpha is a float");
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* it, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  const Matrix matrix = {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), stride};
  return stride >= matrix.rows ? Create(it, matrix) : Violation(kInvalid, "columns overlap");
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t it) { return Destroy<cublasLtContext>(it); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t it) { return Destroy<Operation>(it); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t it) {
  return Destroy<Matrix>(it);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t it) {
  return Destroy<Wishes>(it);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t it,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  auto& how = As<Operation>(it);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return Set(how.transposes_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return Set(how.transposes_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return Set(how.epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return Set(how.bias, value, bytes);
  return Violation(kInvalid, "the attribute is not known here");
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t it,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  auto& wishes = As<Wishes>(it);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return Set(wishes.workspace, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return Set(wishes.reductions, value, bytes);
  return Violation(kInvalid, "the attribute is not known here");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t /*c*/,
                                              cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int /*most*/,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  if ((As<Wishes>(wishes).reductions & CUBLASLT_REDUCTION_SCHEME_INPLACE) != 0) {
    return Violation(kInvalid, "sums in place do not repeat to the bit");
  }
  results[0] = {.workspaceSize = std::min<size_t>(kWorkspaceBytes, As<Wishes>(wishes).workspace)};
  results[0].algo.data[0] = results[0].workspaceSize;
  *found = 1;
  return CheckProduct(*handle, As<Operation>(how), As<Matrix>(a), As<Matrix>(b), As<Matrix>(d));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* /*c_data*/, cublasLtMatrixLayout_t /*c_layout*/,
                              void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const auto lock = Lock();
  const Operation how = As<Operation>(operation);
  const Matrix a = As<Matrix>(a_layout);
  const Matrix b = As<Matrix>(b_layout);
  const Matrix d = As<Matrix>(d_layout);
  const bool adds_bias = how.epilogue == CUBLASLT_EPILOGUE_BIAS;
  if (const cublasStatus_t status = CheckProduct(*handle, how, a, b, d)) return status;
  if (*static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0) {
    return Violation(kInvalid, "only a plain result is known here");
  }
  // The preferences promise this alignment unless they are told otherwise.
  if (!OnDevice(a_data, a.bytes(), 256) || !OnDevice(b_data, b.bytes(), 256) ||
      !OnDevice(d_data, d.bytes(), 256) || (adds_bias && !OnDevice(how.bias, d.rows * 4, 16)) ||
      workspace_bytes < algorithm->data[0] || !OnDevice(workspace, workspace_bytes, 256)) {
    return Violation(kInvalid, "an operand or the workspace is out of bounds, or misaligned");
  }
  const auto run = [=] {
    std::memset(workspace, 0xFF, workspace_bytes);
    const bool tf32 = how.arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32;
    const std::vector<float> left = a.Lines(a_data, how.transposes_a, tf32);
    const std::vector<float> right = b.Lines(b_data, !how.transposes_b, tf32);
    const int64_t depth = std::ssize(left) / d.rows;
    for (int64_t i = 0; i < d.rows * d.columns; ++i) {
      const auto [column, row] = std::div(i, d.rows);
      double sum = adds_bias ? how.bias[row] : 0;
      for (int64_t k = 0; k < depth; ++k)
        sum += double{left[row * depth + k]} * right[column * depth + k];
      d.WithElement(d_data, row, column,
                    [&]<class T>(T& element) { element = T(static_cast<float>(sum)); });
    }
    return true;
  };
  return Enqueue(stream, run) == cudaSuccess ? kOk : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
