#include "pytorch/graphs.h"

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <string>
#include <unordered_map>

#include "pytorch/bars.h"
#include "pytorch/block.h"
#include "pytorch/errors.h"
#include "pytorch/layouts.h"

namespace spillway::pytorch {
namespace {

struct CapturesUnderWay {
  static CapturesUnderWay& Get() {
    static auto* const captures = new CapturesUnderWay();
    return *captures;
  }

  // Every op of the process reads it, without the mutex.
  static inline std::atomic<bool> any = false;

  std::mutex mutex;
  std::unordered_map<uint64_t, std::weak_ptr<CapturedGraph>> by_id;
};

// The ops that another op's kernel calls are a part of that op's work.
thread_local int captured_op_depth = 0;

std::optional<CaptureState> StateOfCapture() {
#ifdef SPILLWAY_CUDA
  return StateOfCudaCapture();
#else
  return std::nullopt;
#endif
}

std::shared_ptr<CapturedGraph> GraphOfCurrentStream() {
  const std::optional<CaptureState> state = StateOfCapture();
  if (!state) return nullptr;
  auto& [mutex, by_id] = CapturesUnderWay::Get();
  const std::lock_guard lock(mutex);
  const auto found = by_id.find(state->id);
  return found != by_id.end() ? found->second.lock() : nullptr;
}

bool MayLaunchKernels(const Call& call) {
  if (call.op().sets_storage || call.op().is_record_stream) return false;
  const c10::IValue* const device = call.Argument(call.op().device_argument);
  bool on_gpu = device != nullptr && device->isDevice() && device->toDevice().is_cuda();
  call.ForEachOperand(
      [&](const at::Tensor& tensor, uint8_t /*role*/) { on_gpu = on_gpu || tensor.is_cuda(); });
  return on_gpu;
}

void RefuseIfManaged(const Call& call) {
  call.ForEachStorage([&](const c10::StorageImpl& storage, uint8_t /*role*/) {
    if (!Block::MayHaveOne(storage)) return;
    RefuseGraph(call.op().name + " is being captured into a CUDA graph with a managed tensor");
  });
}

}  // namespace

void RefuseGraph(const std::string& cause) {
  Refuse(cause +
         ". A graph keeps its tensors' addresses, and a managed tensor moves. Run this code "
         "without torch.cuda.graph or make_graphed_callables; for torch.compile choose "
         "mode=\"default\" or \"max-autotune-no-cudagraphs\", and for transformers' generate pass "
         "disable_compile=True");
}

bool IsCapturingOn(c10::Device device) {
  return CapturesUnderWay::any && device.is_cuda() && StateOfCapture().has_value();
}

std::shared_ptr<CapturedGraph> CapturedGraph::Begin() {
  auto graph = std::make_shared<CapturedGraph>();
  const std::optional<CaptureState> state = StateOfCapture();
  graph->all_seen_ = state.has_value();
  if (!state) return graph;
  auto& [mutex, by_id] = CapturesUnderWay::Get();
  const std::lock_guard lock(mutex);
  by_id[state->id] = graph;
  CapturesUnderWay::any = true;
  return graph;
}

bool CapturedGraph::End() {
  {
    auto& [mutex, by_id] = CapturesUnderWay::Get();
    const std::lock_guard lock(mutex);
    std::erase_if(by_id, [this](const auto& each) {
      return each.second.expired() || each.second.lock().get() == this;
    });
    CapturesUnderWay::any = !by_id.empty();
  }
  CountNodes(/*by_op=*/false);
  const std::lock_guard lock(mutex_);
  return all_seen_;
}

CapturedGraph::~CapturedGraph() {
  for (const WeakStorage& weak : std::views::values(barred_)) {
    if (const Storage storage = weak.lock()) Unbar(*storage);
  }
}

bool CapturedGraph::RunIfCaptured(const Call& call) {
  return CapturesUnderWay::any && RunIfOnCapturingStream(call);
}

[[gnu::cold, gnu::noinline]] bool CapturedGraph::RunIfOnCapturingStream(const Call& call) {
  if (!MayLaunchKernels(call)) return false;
  const std::shared_ptr<CapturedGraph> graph = GraphOfCurrentStream();
  if (graph != nullptr) graph->Run(call);
  return graph != nullptr;
}

void CapturedGraph::Run(const Call& call) {
  RefuseIfManaged(call);
  call.ForEachOperand([this](const at::Tensor& tensor, uint8_t role) {
    if ((role & kUnread) == 0) Keep(tensor);
  });
  // An operand may have been taken over in between.
  RefuseIfManaged(call);
  CountNodes(/*by_op=*/captured_op_depth > 0);
  {
    ++captured_op_depth;
    const auto done = c10::make_scope_exit([] { --captured_op_depth; });
    call.Run();
  }
  CountNodes(/*by_op=*/true);
  for (const c10::IValue& result : call.results()) {
    ForEachTensor(result, [this](const at::Tensor& tensor) { Keep(tensor); });
  }
}

void CapturedGraph::Keep(const at::Tensor& tensor) {
  const auto keep = [this](c10::StorageImpl& storage) {
    const std::lock_guard lock(mutex_);
    if (barred_.try_emplace(&storage, Retain(storage)).second) Bar(storage, "a CUDA graph uses it");
  };
  if (HasParts(tensor)) {
    for (const TensorPart& part : PartsOf(tensor)) keep(*part.storage);
  } else if (c10::StorageImpl* const storage = StorageOf(tensor)) {
    keep(*storage);
  }
}

void CapturedGraph::CountNodes(bool by_op) {
  const std::optional<CaptureState> state = StateOfCapture();
  const std::lock_guard lock(mutex_);
  all_seen_ = all_seen_ && state && (by_op || state->nodes == nodes_);
  if (state) nodes_ = state->nodes;
}

}  // namespace spillway::pytorch
