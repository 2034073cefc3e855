#include "offload/engine/gather.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "base/bytes.h"
#include "base/status_macros.h"
#include "offload/engine/host_copies.h"

namespace spillway::offload {
namespace {

// A stream gets the parts through host memory, which is outside both budgets.
constexpr Bytes kMostBatchBytes = 4 * kMiB;

}  // namespace

absl::Status Gather(Engine& engine, const Gathering& lookup, Stream* stream) {
  Entry& table = *lookup.table;
  std::byte* to = lookup.to;
  if (stream == nullptr && engine.table().device().host_addressable()) {
    return ReadParts(engine, table, lookup.parts, to);
  }
  Stream& upload = stream != nullptr ? *stream : engine.table().direct_stream();
  std::vector<ByteRange> batch;
  Bytes batch_bytes = 0;
  const auto send = [&] {
    std::vector<std::byte> buffer(static_cast<size_t>(batch_bytes));
    SPILLWAY_RETURN_IF_ERROR(ReadParts(engine, table, batch, buffer.data()));
    SPILLWAY_RETURN_IF_ERROR(upload.Copy(CopyKind::kHostToDevice, to, buffer.data(), batch_bytes));
    to += batch_bytes;
    batch.clear();
    batch_bytes = 0;
    return upload.Synchronize();
  };
  for (ByteRange rest : lookup.parts) {
    while (rest.bytes() > 0) {
      const Bytes count = std::min(rest.bytes(), kMostBatchBytes - batch_bytes);
      batch.push_back(ByteRange::At(rest.begin, count));
      rest.begin += count;
      batch_bytes += count;
      if (batch_bytes == kMostBatchBytes) SPILLWAY_RETURN_IF_ERROR(send());
    }
  }
  return batch.empty() ? absl::OkStatus() : send();
}

}  // namespace spillway::offload
