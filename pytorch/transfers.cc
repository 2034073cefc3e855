#include "pytorch/transfers.h"

#include <cstdint>
#include <functional>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

#include "pytorch/bars.h"
#include "pytorch/collectives.h"
#include "pytorch/op_lock.h"
#include "pytorch/takeover.h"
#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

// The references are weak, so that nothing lives longer than in the plain run.
struct Transfer {
  std::function<bool()> has_ended;
  std::vector<WeakStorage> buffers;
};

std::vector<Transfer>& Transfers() {
  static auto* const transfers = new std::vector<Transfer>();
  return *transfers;
}

at::Tensor CopyIfManaged(const at::Tensor& tensor) {
  c10::StorageImpl* const storage = StorageOf(tensor);
  c10::DataPtr copy = storage != nullptr ? CopyOutside(*storage) : c10::DataPtr();
  return copy ? ShapedLike(tensor, StorageOver(std::move(copy), storage->nbytes())) : tensor;
}

void StartOutsideBudgets(const Call& call) {
  std::vector<WeakStorage> buffers;
  bool on_cpu = true;
  call.ForEachStorage([&](c10::StorageImpl& storage, uint8_t /*role*/) {
    LeaveToPyTorch(storage, "it is being sent or received");
    buffers.emplace_back(Retain(storage));
    on_cpu = on_cpu && storage.device().is_cpu();
  });
  {
    const OpLock::Pause may_block;
    call.Run();
  }
  // Without a work nothing tells of its end, and the bars stay.
  if (const c10::intrusive_ptr<c10d::Work> work = WorkOf(call)) {
    Transfers().push_back({WatchForEnd(work, on_cpu), std::move(buffers)});
  }
}

}  // namespace

void StartTransfer(const Call& call) {
  ForgetEndedTransfers();
  if (call.op().schema.name != "allgather_into_tensor_coalesced_") {
    StartOutsideBudgets(call);
    return;
  }
  // DTensor gathers a sharded model for saving, which would take every shard out of the budget. The
  // back end keeps the copies for as long as it needs them.
  call.RunWithArgument(1, WithTensorsReplaced(call.arguments()[1], CopyIfManaged),
                       StartOutsideBudgets);
}

void ForgetEndedTransfers() {
  std::erase_if(Transfers(), [](const Transfer& transfer) {
    if (!transfer.has_ended()) return false;
    for (const WeakStorage& buffer : transfer.buffers) {
      if (const Storage storage = buffer.lock()) Unbar(*storage);
    }
    return true;
  });
}

}  // namespace spillway::pytorch
