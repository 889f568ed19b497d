// libcublas and libcublasLt. Products are counted as "product", and as "TF32 product" where that is allowed.
#include "tests/gpu/null/entry.h"

using namespace null_gpu;

namespace {

constexpr int kTf32Math = 3;  // CUBLAS_TF32_TENSOR_OP_MATH

struct BlasHandle {
  void* stream = nullptr;
  int math_mode = 0;
};

int multiply(const BlasHandle& handle) {
  if (handle.math_mode == kTf32Math) count("TF32 product");
  return enqueue("product", handle.stream);
}

}  // namespace

#define NULL_GPU_PRODUCT(name)         \
  int name(const BlasHandle* handle) { \
    return multiply(*handle);          \
  }
#define NULL_GPU_BLAS(name)                \
  int name(const BlasHandle* handle) {     \
    return enqueue(#name, handle->stream); \
  }

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

NULL_GPU_PRODUCT(cublasDgemmBatched)
NULL_GPU_PRODUCT(cublasDgemmStridedBatched)
NULL_GPU_PRODUCT(cublasDgemm_v2)
NULL_GPU_PRODUCT(cublasGemmBatchedEx)
NULL_GPU_PRODUCT(cublasGemmEx)
NULL_GPU_PRODUCT(cublasGemmStridedBatchedEx)
NULL_GPU_PRODUCT(cublasSgemmBatched)
NULL_GPU_PRODUCT(cublasSgemmStridedBatched)
NULL_GPU_PRODUCT(cublasSgemm_v2)
NULL_GPU_BLAS(cublasDcopy_v2)
NULL_GPU_BLAS(cublasDgeam)
NULL_GPU_BLAS(cublasDgetrfBatched)
NULL_GPU_BLAS(cublasDgetriBatched)
NULL_GPU_BLAS(cublasScopy_v2)
NULL_GPU_BLAS(cublasSgeam)
NULL_GPU_BLAS(cublasSgetrfBatched)
NULL_GPU_BLAS(cublasSgetriBatched)
NULL_GPU_BLAS(cublasSscal_v2)
NULL_GPU_CREATES(cublasLtCreate)
NULL_GPU_CREATES(cublasLtMatmulDescCreate)
NULL_GPU_CREATES(cublasLtMatmulPreferenceCreate)
NULL_GPU_CREATES(cublasLtMatrixLayoutCreate)
NULL_GPU_CREATES(cublasLtMatrixTransformDescCreate)
NULL_GPU_COUNTED(cublasLtDestroy)
NULL_GPU_COUNTED(cublasLtMatmul)
NULL_GPU_COUNTED(cublasLtMatmulAlgoConfigSetAttribute)
NULL_GPU_COUNTED(cublasLtMatmulAlgoGetHeuristic)
NULL_GPU_COUNTED(cublasLtMatmulAlgoInit)
NULL_GPU_COUNTED(cublasLtMatmulDescDestroy)
NULL_GPU_COUNTED(cublasLtMatmulDescSetAttribute)
NULL_GPU_COUNTED(cublasLtMatmulPreferenceDestroy)
NULL_GPU_COUNTED(cublasLtMatmulPreferenceSetAttribute)
NULL_GPU_COUNTED(cublasLtMatrixLayoutDestroy)
NULL_GPU_COUNTED(cublasLtMatrixLayoutSetAttribute)
NULL_GPU_COUNTED(cublasLtMatrixTransform)
NULL_GPU_COUNTED(cublasLtMatrixTransformDescDestroy)

const char* cublasGetStatusName() {
  return "NULL_GPU_ERROR";
}
const char* cublasGetStatusString() {
  return "as the null GPU was told";
}
int cublasSetStream_v2(BlasHandle* handle, void* stream) {
  return give(&handle->stream, stream);
}
int cublasSetMathMode(BlasHandle* handle, int mode) {
  return give(&handle->math_mode, mode);
}
int cublasGetMathMode(const BlasHandle* handle, int* mode) {
  return give(mode, handle->math_mode);
}

int cublasCreate_v2(BlasHandle** handle) {
  return unless_failing(call(__func__), [&] { *handle = new BlasHandle; });
}

int cublasDestroy_v2(BlasHandle* handle) {
  delete handle;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
