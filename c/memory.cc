// Devices, streams and pools.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "c/handles.h"
#include "c/spillway.h"
#include "memory/device.h"
#include "memory/open_device.h"
#include "memory/pool/pool.h"
#include "memory/pool/pool_stats.h"

namespace spillway::c {
namespace {

static_assert(SPILLWAY_RELEASE_BATCHED == static_cast<int>(ReleasePolicy::kBatched));

absl::Status Give(const spillway_device& device, absl::StatusOr<std::unique_ptr<Stream>> made,
                  spillway_stream** stream) {
  SPILLWAY_RETURN_IF_ERROR(made.status());
  *stream = new spillway_stream{device.device, *std::move(made)};
  return absl::OkStatus();
}

}  // namespace

extern "C" {

spillway_error* spillway_device_open(const char* name, spillway_device** device) {
  return Guard([&] {
    SPILLWAY_REQUIRE(name, device);
    SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<Device> opened, OpenDevice(name));
    *device = new spillway_device{std::move(opened)};
    return absl::OkStatus();
  });
}

void spillway_device_destroy(spillway_device* device) { delete device; }

spillway_error* spillway_stream_create(spillway_device* device, spillway_stream** stream) {
  return Guard([&] {
    SPILLWAY_REQUIRE(device, stream);
    return Give(*device, device->device->CreateStream(), stream);
  });
}

spillway_error* spillway_stream_wrap(spillway_device* device, void* native,
                                     spillway_stream** stream) {
  return Guard([&] {
    SPILLWAY_REQUIRE(device, stream);
    return Give(*device, device->device->WrapStream(native), stream);
  });
}

spillway_error* spillway_stream_get_native(const spillway_stream* stream, void** native) {
  return Guard([&] {
    SPILLWAY_REQUIRE(stream, native);
    *native = stream->stream->native();
    return absl::OkStatus();
  });
}

spillway_error* spillway_stream_enqueue(spillway_stream* stream, void (*function)(void* context),
                                        void* context) {
  return Guard([&] {
    SPILLWAY_REQUIRE(stream, function);
    return stream->stream->AddCallback([function, context] { function(context); });
  });
}

spillway_error* spillway_stream_synchronize(spillway_stream* stream) {
  return Guard([&] {
    SPILLWAY_REQUIRE(stream);
    return stream->stream->Synchronize();
  });
}

void spillway_stream_destroy(spillway_stream* stream) { delete stream; }

void spillway_pool_options_init(spillway_pool_options* options, size_t size) {
  InitOptions(options, size,
              {.limit_bytes = SPILLWAY_UNSET,
               .region_bytes = SPILLWAY_UNSET,
               .batch_bytes = PoolOptions().batch_bytes,
               .release = SPILLWAY_RELEASE_STREAM_ORDERED});
}

spillway_error* spillway_pool_create(spillway_device* device, const spillway_pool_options* options,
                                     spillway_pool** pool) {
  return Guard([&] {
    SPILLWAY_REQUIRE(device, options, pool);
    SPILLWAY_ASSIGN_OR_RETURN(const auto from, ReadOptions(options, spillway_pool_options_init));
    if (!IfSet(from.limit_bytes)) return absl::InvalidArgumentError("'limit_bytes' is not set");
    PoolOptions to{.kind = from.pinned ? MemoryKind::kPinned : MemoryKind::kDevice,
                   .limit = from.limit_bytes,
                   .region_bytes = IfSet(from.region_bytes),
                   .batch_bytes = from.batch_bytes};
    SPILLWAY_ASSIGN_OR_RETURN(to.release, ToEnum("release", from.release, ReleasePolicy::kBatched));
    SPILLWAY_ASSIGN_OR_RETURN(auto made, Pool::Create(*device->device, std::move(to)));
    *pool = new spillway_pool{device->device, std::move(made)};
    return absl::OkStatus();
  });
}

spillway_error* spillway_pool_allocate(spillway_pool* pool, int64_t bytes, spillway_stream* stream,
                                       const char* owner, void** block) {
  return Guard([&] {
    SPILLWAY_REQUIRE(pool, block);
    const AllocateOptions options{.stream = StreamOrNull(stream),
                                  .owner = owner == nullptr ? "" : owner};
    SPILLWAY_ASSIGN_OR_RETURN(*block, pool->pool->Allocate(bytes, options));
    return absl::OkStatus();
  });
}

spillway_error* spillway_pool_record_use(spillway_pool* pool, void* block,
                                         spillway_stream* stream) {
  return Guard([&] {
    SPILLWAY_REQUIRE(pool, stream);
    return pool->pool->RecordUse(block, *stream->stream);
  });
}

spillway_error* spillway_pool_free(spillway_pool* pool, void* block) {
  return Guard([&] {
    SPILLWAY_REQUIRE(pool);
    return pool->pool->Free(block);
  });
}

spillway_error* spillway_pool_trim(spillway_pool* pool) {
  return Guard([&] {
    SPILLWAY_REQUIRE(pool);
    SPILLWAY_RETURN_IF_ERROR(pool->pool->WaitForPending());
    return pool->pool->Trim().status();
  });
}

spillway_error* spillway_pool_get_stats(const spillway_pool* pool, spillway_pool_stats* stats,
                                        size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(pool, stats);
    const PoolStats now = pool->pool->stats();
    return Fill(stats, size,
                {.limit_bytes = now.limit,
                 .reserved_bytes = now.reserved,
                 .live_bytes = now.live,
                 .pending_bytes = now.pending,
                 .free_bytes = now.free,
                 .largest_hole_bytes = now.largest_hole,
                 .peak_live_bytes = now.peak_live,
                 .peak_reserved_bytes = now.peak_reserved,
                 .live_blocks = now.live_blocks,
                 .allocations = now.allocations,
                 .failed_allocations = now.failed_allocations});
  });
}

void spillway_pool_destroy(spillway_pool* pool) { delete pool; }

}  // extern "C"
}  // namespace spillway::c
