#include "pytorch/deferred_op.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "pytorch/block.h"
#include "pytorch/bystanders.h"
#include "pytorch/errors.h"
#include "pytorch/session.h"
#include "pytorch/step_ops.h"

namespace spillway::pytorch {
namespace {

bool HasLayoutOf(const at::Tensor& tensor, const at::Tensor& model) {
  return tensor.sizes() == model.sizes() && tensor.strides() == model.strides() &&
         tensor.storage_offset() == model.storage_offset() && tensor.dtype() == model.dtype() &&
         StorageOf(tensor)->nbytes() == StorageOf(model)->nbytes();
}

}  // namespace

void DeferredOp::RunOn(Session& session, c10::Stack& stack) const {
  op->RefuseIfOverriddenOn(session.device());
  // No other thread may see the settings that are borrowed here.
  std::optional<Solitude> alone;
  if (!terms.settings.AgreesWithProcess()) alone.emplace(Solitude::From::kAllOps);
  const Settings::Scope as_when_called(terms.settings);
  RunDeferredOp(session, BoxedCall(*op, route, stack));
}

void DeferredOp::Run(Session& session) const {
  c10::Stack stack = arguments;
  RunOn(session, stack);
  if (results.empty()) return;
  c10::SmallVector<at::Tensor, 4> made;
  for (const c10::IValue& value : stack) {
    ForEachTensor(value, [&](const at::Tensor& tensor) { made.push_back(tensor); });
  }
  if (!std::ranges::equal(made, results, HasLayoutOf)) {
    throw Failure(SPILLWAY_INTERNAL, op->name + " gave other shapes than it had for such operands");
  }
  for (size_t place = 0; place < made.size(); ++place) {
    HandOver(session, *StorageOf(made[place]), *StorageOf(results[place]));
  }
}

void HandOver(Session& session, c10::StorageImpl& from, c10::StorageImpl& to) {
  const Block* const source = Block::InStep(from);
  Block* const promise = Block::InStep(to);
  if (source == nullptr && promise == nullptr) {
    SetMemory(to, std::move(MemoryOf(from)));
  } else if (source == nullptr) {
    promise->Detach(std::move(MemoryOf(from)));
  } else if (promise == nullptr) {
    Block::Attach(session.shared_from_this(), Retain(to), Block::Mark(to), source->ShareTensor(),
                  nullptr, source->lead())
        .Seal(session.step()->seals_strictly());
  } else {
    promise->Fulfil(source->ShareTensor());
  }
}

}  // namespace spillway::pytorch
