// cuDNN's recurrent layers. PyTorch asks where each weight lies in one flat buffer, and makes its
// parameters views of that, so the stand-in has to lay the buffer out:
//
//   | matrices of layer 0 | matrices of layer 1 | ... | biases of layer 0 | biases of layer 1 | ...
//
// A layer here is one direction of one. Its matrices are those on the input, one for each gate,
// then those on the state, then the projection if there is one.

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "rehearsal/libraries/handles.h"

namespace spillway::rehearsal {
namespace {

// Of cudnnRNNMode_t and cudnnDataType_t.
constexpr int kLstm = 2;
constexpr int kGru = 3;
constexpr int kFloat = 0;
constexpr int kDouble = 1;

// The real sizes are not published. These only make the buffers exist.
constexpr size_t kTokenBytes = 8 * kKiB;

struct TensorDescriptor {
  int64_t elements = 0;
};

struct RnnDescriptor {
  int64_t MatrixElements(int layer, int matrix) const {
    const int64_t state = projection > 0 ? projection : hidden;
    if (matrix < gates) return hidden * (layer < directions ? input : directions * state);
    if (matrix < 2 * gates) return hidden * state;
    return state == hidden ? 0 : hidden * state;
  }
  int64_t MatrixOffset(int layer, int matrix) const {
    const int matrices = 2 * gates + 1;
    int64_t offset = 0;
    for (int earlier = 0; earlier < layer * matrices + matrix; ++earlier) {
      offset += MatrixElements(earlier / matrices, earlier % matrices);
    }
    return offset;
  }
  int64_t BiasOffset(int layer, int bias) const {
    return MatrixOffset(layers, 0) + (2 * gates * layer + bias) * hidden;
  }

  int gates = 0;
  int directions = 0;
  int layers = 0;
  int64_t element_bytes = 0;
  int64_t input = 0;
  int64_t hidden = 0;
  int64_t projection = 0;
};

}  // namespace

extern "C" {

int cudnnCreateTensorDescriptor(void** descriptor) {
  *descriptor = new TensorDescriptor;
  return kSuccess;
}
int cudnnDestroyTensorDescriptor(void* descriptor) {
  delete static_cast<TensorDescriptor*>(descriptor);
  return kSuccess;
}
// PyTorch asks this only of what cudnnGetRNNWeightParams has described, and only for the size.
int cudnnGetTensorNdDescriptor(const void* descriptor, int /*wanted*/, int* type, int* rank,
                               int* sizes, int* strides) {
  *type = kFloat;
  *rank = 3;
  sizes[0] = sizes[2] = strides[1] = strides[2] = 1;
  sizes[1] = strides[0] =
      static_cast<int>(static_cast<const TensorDescriptor*>(descriptor)->elements);
  return kSuccess;
}

int cudnnCreateRNNDescriptor(void** descriptor) {
  *descriptor = new RnnDescriptor;
  return kSuccess;
}
int cudnnDestroyRNNDescriptor(void* descriptor) {
  delete static_cast<RnnDescriptor*>(descriptor);
  return kSuccess;
}
int cudnnSetRNNDescriptor_v8(void* descriptor, int /*algorithm*/, int cell, int /*biases*/,
                             int bidirectional, int /*input_mode*/, int type, int /*precision*/,
                             int /*math*/, int input, int hidden, int projection, int layers) {
  const int directions = bidirectional != 0 ? 2 : 1;
  *static_cast<RnnDescriptor*>(descriptor) = {
      .gates = cell == kLstm ? 4 : (cell == kGru ? 3 : 1),
      .directions = directions,
      .layers = directions * layers,
      .element_bytes = type == kDouble ? 8 : (type == kFloat ? 4 : 2),
      .input = input,
      .hidden = hidden,
      .projection = projection};
  return kSuccess;
}
int cudnnGetRNNWeightSpaceSize(void* /*handle*/, const void* descriptor, size_t* bytes) {
  const auto& rnn = *static_cast<const RnnDescriptor*>(descriptor);
  *bytes = static_cast<size_t>(rnn.element_bytes * rnn.BiasOffset(rnn.layers, 0));
  return kSuccess;
}
int cudnnGetRNNWeightParams(void* /*handle*/, const void* descriptor, int layer, size_t /*bytes*/,
                            char* buffer, int index, void* matrix_descriptor, void** matrix,
                            void* bias_descriptor, void** bias) {
  const auto& rnn = *static_cast<const RnnDescriptor*>(descriptor);
  if (matrix != nullptr) {
    static_cast<TensorDescriptor*>(matrix_descriptor)->elements = rnn.MatrixElements(layer, index);
    *matrix = buffer + rnn.element_bytes * rnn.MatrixOffset(layer, index);
  }
  if (bias != nullptr) {
    static_cast<TensorDescriptor*>(bias_descriptor)->elements = rnn.hidden;
    *bias = buffer + rnn.element_bytes * rnn.BiasOffset(layer, index);
  }
  return kSuccess;
}
int cudnnGetRNNTempSpaceSizes(void* /*handle*/, const void* /*descriptor*/, int /*mode*/,
                              const void* /*data*/, size_t* workspace, size_t* reserve) {
  if (workspace != nullptr) *workspace = kTokenBytes;
  if (reserve != nullptr) *reserve = kTokenBytes;
  return kSuccess;
}
int cudnnDropoutGetStatesSize(void* /*handle*/, size_t* bytes) {
  *bytes = kTokenBytes;
  return kSuccess;
}

}  // extern "C"
}  // namespace spillway::rehearsal
