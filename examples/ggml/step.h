// A ggml graph as Spillway sees it: the tensors that own memory, and how each op uses them.

#ifndef SPILLWAY_EXAMPLES_GGML_STEP_H_
#define SPILLWAY_EXAMPLES_GGML_STEP_H_

#include <ggml.h>
#include <spillway/spillway.h>

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "examples/ggml/node_runner.h"

namespace spillway_ggml {

// What a recording keeps of a step. It points to nothing, and so outlives the ggml graph.
struct Outline {
  struct Tensor {
    bool persistent() const { return kind >= SPILLWAY_KIND_PARAMETER; }

    std::string name;
    int64_t bytes;
    spillway_kind kind;
  };

  enum class Access { kRead, kWrite, kUpdate, kWritePart };

  struct Use {
    friend bool operator==(const Use&, const Use&) = default;

    int tensor;
    Access access;
  };

  // The numbers are indexes of `tensors`, or -1.
  struct Op {
    friend bool operator==(const Op&, const Op&) = default;

    ggml_op code;
    std::vector<Use> uses;  // The result comes first.
    int table = -1;         // If the op is a lookup, rows of this arrive in the next.
    int rows = -1;
    int work = -1;  // ggml's work buffer, which is empty for most ops.
  };

  // Whether the other has the same ops, on tensors that are no larger.
  bool Covers(const Outline& other) const;

  std::vector<Tensor> tensors;
  std::vector<Op> ops;
};

// The kinds of the tensors that last from one step to the next.
using PersistentKinds = std::unordered_map<const ggml_tensor*, spillway_kind>;

class Step {
 public:
  // Throws std::invalid_argument if a tensor of the graph would have no value.
  Step(ggml_cgraph* graph, const PersistentKinds& persistent, NodeRunner& runner);

  const Outline& outline() const { return outline_; }
  const ggml_tensor& node(int op) const { return *nodes_[op]; }
  // Null for work buffers and looked-up rows.
  const ggml_tensor* owner(int tensor) const { return owners_[tensor]; }
  // The index of the tensor that holds this one's bytes, or -1.
  int Find(const ggml_tensor* tensor) const;

  // The two below are for an op that writes a part. This one needs no data.
  int64_t WrittenBytes(int op) const;
  // Also for a lookup. It reads the inputs' data, and throws if an index there is out of range.
  std::vector<spillway_part> Parts(int op) const;

 private:
  void AddOp(const ggml_tensor& node, const PersistentKinds& persistent, NodeRunner& runner);
  int AddTensor(const ggml_tensor* owner, Outline::Tensor tensor);
  int FindOrAdd(const ggml_tensor* tensor, const PersistentKinds& persistent);
  void CheckWritten(int tensor) const;
  void MarkOutput(const ggml_tensor& node);
  bool IsKnownBeforehand(const ggml_tensor* indices) const;

  Outline outline_;
  std::vector<const ggml_tensor*> nodes_;  // By op.
  std::vector<bool> names_its_rows_;       // By op: its indices are known before the step.
  std::vector<const ggml_tensor*> owners_;
  std::vector<bool> written_;             // By tensor, among the ops so far.
  std::vector<int64_t> unwritten_bytes_;  // By tensor: what those ops have given no value yet.
  std::unordered_map<const ggml_tensor*, int> indexes_;
};

// The data of an input, or of a view of one. Throws if it has none.
const char* InputData(const ggml_tensor* tensor);

// As in `tensor "inp_pos"`, for messages.
std::string Describe(const ggml_tensor* tensor);

}  // namespace spillway_ggml

#endif  // SPILLWAY_EXAMPLES_GGML_STEP_H_
