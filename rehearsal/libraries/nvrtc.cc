// The functions of NVRTC whose results PyTorch reads. Every program compiles to one zero byte.

#include <cstddef>

#include "rehearsal/libraries/handles.h"

namespace spillway::rehearsal {
extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return kSuccess;
}
int nvrtcGetCUBINSize(void* /*program*/, size_t* bytes) {
  *bytes = 1;
  return kSuccess;
}
int nvrtcGetCUBIN(void* /*program*/, char* code) {
  *code = 0;
  return kSuccess;
}
int nvrtcGetPTXSize(void* program, size_t* bytes) { return nvrtcGetCUBINSize(program, bytes); }
int nvrtcGetPTX(void* program, char* code) { return nvrtcGetCUBIN(program, code); }

}  // extern "C"
}  // namespace spillway::rehearsal
