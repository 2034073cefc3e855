// The functions of cuDNN whose results PyTorch reads, but for recurrent layers. The rest are
// generated. Every graph has one engine, which has no caveats and needs no workspace.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "rehearsal/libraries/handles.h"

namespace spillway::rehearsal {
namespace {

// The release that PyTorch was built with, which it checks.
constexpr int kVersion[] = {9, 19, 0};

// Of cudnnBackendAttributeName_t and cudnnBackendAttributeType_t.
constexpr int kHeuristicResults = 202;
constexpr int kEngineOfConfiguration = 300;
constexpr int kEngineCount = 802;
constexpr int kInt64 = 3;
constexpr int kInt32 = 23;

int NoBytes(size_t* bytes) {
  *bytes = 0;
  return kSuccess;
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return 10000 * kVersion[0] + 100 * kVersion[1] + kVersion[2]; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }
int cudnnGetProperty(int part, int* value) {
  *value = kVersion[part];
  return kSuccess;
}
const char* cudnnGetErrorString(int /*status*/) { return "not supported in a rehearsal"; }
void cudnnGetLastErrorString(char* text, size_t size) {
  if (size > 0) *text = '\0';
}
int cudnnCreate(void** handle) { return GiveEmptyHandle(handle); }
int cudnnGetStream(void* /*handle*/, cudaStream_t* stream) {
  *stream = nullptr;
  return kSuccess;
}

int cudnnBackendCreateDescriptor(int /*type*/, void** descriptor) {
  return GiveEmptyHandle(descriptor);
}
int cudnnBackendGetAttribute(void* /*descriptor*/, int attribute, int type, int64_t wanted,
                             int64_t* count, void* values) {
  // The caller makes the descriptors that it asks to have filled, and they contain nothing.
  const bool has_one = type == kInt64 || type == kInt32 || attribute == kHeuristicResults ||
                       attribute == kEngineOfConfiguration;
  if (count != nullptr) *count = has_one ? 1 : 0;
  if (type == kInt32 && wanted > 0) *static_cast<int32_t*>(values) = 0;
  if (type == kInt64 && wanted > 0) *static_cast<int64_t*>(values) = attribute == kEngineCount;
  return kSuccess;
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*, void*,
                                                             void*, void*, size_t* bytes) {
  return NoBytes(bytes);
}
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void*, int, int, void*, void*, void*, void*,
                                                      void*, void*, void*, size_t* bytes) {
  return NoBytes(bytes);
}
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*,
                                                         size_t* bytes) {
  return NoBytes(bytes);
}
int cudnnGetCTCLossWorkspaceSize(void*, void*, void*, const int*, const int*, const int*, int,
                                 void*, size_t* bytes) {
  return NoBytes(bytes);
}
int cudnnGetCTCLossWorkspaceSize_v8(void*, int, void*, void*, void*, size_t* bytes) {
  return NoBytes(bytes);
}

}  // extern "C"
}  // namespace spillway::rehearsal
