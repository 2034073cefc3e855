#include "pytorch/sites.h"

#include <c10/core/ScalarType.h>

#include <cstddef>
#include <cstdint>

namespace spillway::pytorch {
namespace {

constexpr size_t kMostSitesOfAnOp = 1 << 16;

uint16_t SignatureOf(const Call& call) {
  if (call.arguments().empty() || !call.arguments()[0].isTensor()) return 0;
  const at::Tensor& first = call.arguments()[0].toTensor();
  if (!first.defined()) return 0;
  return static_cast<uint16_t>((first.dim() << 8) + static_cast<int>(first.scalar_type()));
}

// C++ code makes small arrays of integers on the host, and fills them through their addresses.
bool MayBeFilledDirectly(const Call& call) {
  const c10::IValue* const type = call.Argument(call.op().unset_type_argument);
  return type != nullptr && type->isInt() && c10::isIntegralType(type->toScalarType(), true);
}

}  // namespace

[[gnu::cold, gnu::noinline]] Sites::Link* Sites::Extend(Calls& calls) {
  if (calls.count == kMostSitesOfAnOp) return nullptr;
  ++calls.count;
  Link*& end = calls.last != nullptr ? calls.last->next : calls.first;
  return end = calls.last = &links_.emplace_back();
}

Site& Sites::Next(const Call& call) {
  const size_t number = call.op().number;
  if (number >= current_->size()) [[unlikely]]
    current_->resize(number + 1);
  Calls& calls = (*current_)[number];
  if (calls.step != step_) calls.next = calls.first;
  calls.step = step_;
  if (MayBeFilledDirectly(call)) return forgetful_ = {};
  Link* const link = calls.next != nullptr ? calls.next : Extend(calls);
  if (link == nullptr) return forgetful_ = {};
  calls.next = link->next;
  __builtin_prefetch(calls.next);
  Site& site = link->site;
  if (const uint16_t signature = SignatureOf(call); signature != site.signature) [[unlikely]] {
    site = {.signature = signature};
  }
  return site;
}

}  // namespace spillway::pytorch
