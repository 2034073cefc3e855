// Gives a session's blocks their addresses while no step needs them, and takes the addresses back.
// All needs the op lock.

#ifndef SPILLWAY_PYTORCH_EXPOSURES_H_
#define SPILLWAY_PYTORCH_EXPOSURES_H_

#include <c10/core/Stream.h>

#include <cstddef>
#include <utility>
#include <vector>

#include "pytorch/block.h"
#include "pytorch/internals.h"

namespace spillway::pytorch {

class Session;

class Exposures {
 public:
  explicit Exposures(Session& session) : session_(session) {}

  // These two take time only for the blocks that are awake.
  void ExposeAll();
  void SealAll(bool strictly);
  // For a block that is resting or exposed, when an op of the running step needs it.
  void Seal(Block& block, bool strictly);

  // For a stream that uses exposed blocks. The next step comes after its work.
  void NoteStream(c10::Stream stream);
  // Before an op writes an exposed block. Once enough of such writes wait in memory, saves them.
  void NoteWrite(c10::StorageImpl& storage, Block& block);

 private:
  void ExposeAlone(Block& block, bool mapped);
  void JoinStreams();
  void SaveWrites();

  Session& session_;
  // Of the blocks that are not resting.
  ExposureHandle shared_;
  std::vector<c10::Stream> other_streams_;
  std::vector<WeakStorage> unsaved_;
  size_t unsaved_bytes_ = 0;
};

// Copies a block's value to its device's memory and back, when it has no address and no step runs.
void ReadSealed(const Block& block, void* to, size_t bytes);
void WriteSealed(const Block& block, const void* from, size_t bytes);

inline constexpr const char* kHasNoAddress =
    "this tensor is offloaded to the disk, where only PyTorch's ops reach it: clone it first";

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_EXPOSURES_H_
