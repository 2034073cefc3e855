// Notices whether anything asks for a storage's bytes in order to write them. PyTorch tells only
// the machinery of copy-on-write, and that differs between its releases.

#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/core/impl/COWDeleter.h>

namespace spillway::shim {

// Watch points the storage at `address`, which `deleter` is given when the storage lets go of it.

#if __has_include(<c10/core/StorageMaterializer.h>)

inline void Watch(c10::StorageImpl& storage, void* address, c10::DeleterFnPtr deleter) {
  storage.set_data_ptr_noswap({address, address, deleter, storage.device()});
  storage.set_materializer([](c10::StorageImpl* /*storage*/) {});
}
inline bool IsStillWatched(c10::StorageImpl& storage) { return storage.has_materializer(); }
inline void StopWatching(c10::StorageImpl& storage) { storage.clear_materializer(); }

#else

// It poses as the last owner of a shared buffer, which becomes an ordinary one without a copy.
inline void Watch(c10::StorageImpl& storage, void* address, c10::DeleterFnPtr deleter) {
  auto* const context = new c10::impl::cow::COWDeleterContext({address, deleter});
  storage.set_data_ptr_noswap({address, context, &c10::impl::cow::cow_deleter, storage.device()});
}
inline bool IsStillWatched(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks().get_deleter() == &c10::impl::cow::cow_deleter;
}
inline void StopWatching(c10::StorageImpl& /*storage*/) {}

#endif

}  // namespace spillway::shim
