#include "pytorch/sites.h"

#include <c10/core/ScalarType.h>

#include <cstddef>
#include <cstdint>
#include <memory>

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

Site& Sites::Next(const Call& call) {
  const size_t number = call.op().number;
  if (number >= current_->size()) current_->resize(number + 1);
  std::unique_ptr<Calls>& calls = (*current_)[number];
  if (calls == nullptr) calls = std::make_unique<Calls>();
  if (calls->step != step_) calls->next = 0;
  calls->step = step_;
  if (calls->next == kMostSitesOfAnOp || MayBeFilledDirectly(call)) return forgetful_ = {};
  if (calls->next == calls->sites.size()) calls->sites.emplace_back();
  Site& site = calls->sites[calls->next++];
  if (const uint16_t signature = SignatureOf(call); signature != site.signature) {
    site = {.signature = signature};
  }
  return site;
}

}  // namespace spillway::pytorch
