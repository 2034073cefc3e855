// The functions of cuBLAS whose results PyTorch reads. The rest are generated.

#include <cstddef>

#include "rehearsal/libraries/handles.h"

namespace spillway::rehearsal {
extern "C" {

// Handles are distinct, since PyTorch keeps a workspace for each.
int cublasCreate_v2(void** handle) {
  *handle = new char;
  return kSuccess;
}
int cublasDestroy_v2(void* handle) {
  delete static_cast<char*>(handle);
  return kSuccess;
}
int cublasGetMathMode(void* /*handle*/, int* mode) {
  *mode = 0;
  return kSuccess;
}
int cublasGetPointerMode_v2(void* /*handle*/, int* mode) {
  *mode = 0;
  return kSuccess;
}
size_t cublasLtGetVersion() { return 130100; }
int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*product*/, void* /*a*/, void* /*b*/,
                                   void* /*c*/, void* /*d*/, void* /*preference*/, int /*wanted*/,
                                   void* /*algorithms*/, int* found) {
  *found = 1;
  return kSuccess;
}

}  // extern "C"
}  // namespace spillway::rehearsal
