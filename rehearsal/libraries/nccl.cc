// NCCL without a network. A collective reads and writes its buffers on its stream, so their order
// is checked, and acts as if every other rank had sent what this one did. The rest are generated.

#include <cstddef>
#include <cstring>
#include <iterator>

#include "base/bytes.h"
#include "rehearsal/libraries/handles.h"
#include "rehearsal/machine/machine.h"
#include "rehearsal/machine/this_thread.h"

namespace spillway::rehearsal {
namespace {

constexpr int kUnhandledCudaError = 1;
constexpr int kInvalidArgument = 4;
// By ncclDataType_t.
constexpr size_t kElementBytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

struct UniqueId {
  char bytes[128];
};

struct Communicator {
  int ranks = 0;
  int rank = 0;
};

// How many times `count` elements each buffer has.
struct Shape {
  int sent = 1;
  int received = 1;
};

int Collective(const char* call, const void* sent, void* received, size_t count, int type,
               Shape shape, void* stream_handle) {
  if (type < 0 || type >= std::ssize(kElementBytes)) return kInvalidArgument;
  const auto piece = static_cast<Bytes>(count * kElementBytes[type]);
  const Entered machine = Enter(call);
  Stream* const stream = machine->FindStream(stream_handle, RuntimeGpu(*machine));
  if (stream == nullptr) return kUnhandledCudaError;
  const Operand operands[] = {
      {.range = RangeAt(sent, shape.sent * piece)},
      {.range = RangeAt(received, shape.received * piece), .written = true}};
  const bool in_bounds = machine->Touch(*stream, machine->Enqueue(*stream), call, operands);
  if (!in_bounds) return kInvalidArgument;
  if (shape.sent == 0 || piece > kLargestRealCopy) return kSuccess;
  for (int copy = 0; copy < shape.received; ++copy) {
    std::memmove(static_cast<char*>(received) + copy * piece, sent, static_cast<size_t>(piece));
  }
  return kSuccess;
}

int Ranks(const void* communicator) {
  return static_cast<const Communicator*>(communicator)->ranks;
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) {
  *version = 22809;
  return kSuccess;
}
const char* ncclGetErrorString(int /*status*/) { return "refused by the rehearsal"; }
const char* ncclGetLastError(void* /*communicator*/) { return ""; }
int ncclGetUniqueId(UniqueId* id) {
  *id = {};
  return kSuccess;
}
// Communicators are never freed, since PyTorch may ask about one that it has aborted.
int ncclCommInitRank(void** communicator, int ranks, UniqueId /*id*/, int rank) {
  *communicator = new Communicator{.ranks = ranks, .rank = rank};
  return kSuccess;
}
int ncclCommInitRankConfig(void** communicator, int ranks, UniqueId id, int rank,
                           void* /*configuration*/) {
  return ncclCommInitRank(communicator, ranks, id, rank);
}
int ncclCommCount(const void* communicator, int* ranks) {
  *ranks = Ranks(communicator);
  return kSuccess;
}
int ncclCommUserRank(const void* communicator, int* rank) {
  *rank = static_cast<const Communicator*>(communicator)->rank;
  return kSuccess;
}
int ncclCommGetAsyncError(void* /*communicator*/, int* status) {
  *status = kSuccess;
  return kSuccess;
}

int ncclAllReduce(const void* sent, void* received, size_t count, int type, int /*reduction*/,
                  void* /*communicator*/, void* stream) {
  return Collective(__func__, sent, received, count, type, {}, stream);
}
int ncclReduce(const void* sent, void* received, size_t count, int type, int /*reduction*/,
               int root, void* communicator, void* stream) {
  const bool is_root = root == static_cast<const Communicator*>(communicator)->rank;
  return Collective(__func__, sent, received, count, type, {.received = is_root ? 1 : 0}, stream);
}
int ncclBroadcast(const void* sent, void* received, size_t count, int type, int /*root*/,
                  void* /*communicator*/, void* stream) {
  return Collective(__func__, sent, received, count, type, {.sent = sent != nullptr ? 1 : 0},
                    stream);
}
int ncclBcast(void* buffer, size_t count, int type, int root, void* communicator, void* stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}
int ncclAllGather(const void* sent, void* received, size_t count, int type, void* communicator,
                  void* stream) {
  return Collective(__func__, sent, received, count, type, {.received = Ranks(communicator)},
                    stream);
}
int ncclReduceScatter(const void* sent, void* received, size_t count, int type, int /*reduction*/,
                      void* communicator, void* stream) {
  return Collective(__func__, sent, received, count, type, {.sent = Ranks(communicator)}, stream);
}
int ncclAlltoAll(const void* sent, void* received, size_t count, int type, void* communicator,
                 void* stream) {
  const int ranks = Ranks(communicator);
  return Collective(__func__, sent, received, count, type, {.sent = ranks, .received = ranks},
                    stream);
}
int ncclSend(const void* sent, size_t count, int type, int /*peer*/, void* /*communicator*/,
             void* stream) {
  return Collective(__func__, sent, nullptr, count, type, {.received = 0}, stream);
}
int ncclRecv(void* received, size_t count, int type, int /*peer*/, void* /*communicator*/,
             void* stream) {
  return Collective(__func__, nullptr, received, count, type, {.sent = 0}, stream);
}

}  // extern "C"
}  // namespace spillway::rehearsal
