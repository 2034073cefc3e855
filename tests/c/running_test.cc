#include <array>
#include <cstdint>
#include <future>
#include <stdexcept>
#include <string>

#include "gtest/gtest.h"
#include "spillway/spillway.h"
#include "tests/c/calls.h"
#include "tests/proto/scratch.h"

namespace spillway {
namespace {

constexpr int kTensors = 6;
constexpr int64_t kBytes = 4096;

using Value = std::array<uint8_t, kBytes>;

struct Update {
  const uint8_t* other;
  uint8_t* own;

  void Apply() const {
    for (int64_t i = 0; i < kBytes; ++i) own[i] = static_cast<uint8_t>(own[i] * 3 + other[i] + i);
  }
};

Update UpdateOf(const spillway_operands& operands) {
  return {static_cast<uint8_t*>(operands.reads[0]), static_cast<uint8_t*>(operands.writes[0])};
}

spillway_error* Compute(void* /*context*/, const spillway_operands* operands) {
  UpdateOf(*operands).Apply();
  return nullptr;
}

// Op N updates tensor N from the next one, and the device has room for half of them.
class RunningTest : public ScratchTest {
 protected:
  void SetUp() override {
    ASSERT_TRUE(Ok(spillway_device_open("cpu", device.Reset())));
    ASSERT_TRUE(Ok(spillway_stream_create(device, stream.Reset())));
    OwnedRecorder recorder;
    ASSERT_TRUE(Ok(spillway_recorder_create("ring", recorder.Reset())));
    for (int key = 0; key < kTensors; ++key) {
      ASSERT_TRUE(Ok(
          spillway_recorder_add_tensor(recorder, key, "", kBytes, SPILLWAY_KIND_BUFFER, nullptr)));
    }
    for (int key = 0; key < kTensors; ++key) {
      ASSERT_TRUE(Ok(spillway_recorder_use(recorder, (key + 1) % kTensors, SPILLWAY_ACCESS_READ)));
      ASSERT_TRUE(Ok(spillway_recorder_use(recorder, key, SPILLWAY_ACCESS_UPDATE)));
      ASSERT_TRUE(Ok(spillway_recorder_add_op(recorder, "update", 10, 0, false, nullptr)));
    }
    ASSERT_TRUE(Ok(spillway_recorder_to_graph(recorder, graph.Reset())));
    memory.budget_bytes = kTensors / 2 * kBytes;
  }

  void MakePlan() {
    auto options = Defaults(spillway_plan_options_init);
    options.budget_bytes = memory.budget_bytes;
    ASSERT_TRUE(Ok(spillway_plan_create(graph, &options, plan.Reset())));
  }

  void MakePool(int64_t limit_bytes, int64_t region_bytes = SPILLWAY_UNSET) {
    auto options = Defaults(spillway_pool_options_init);
    options.limit_bytes = limit_bytes;
    options.region_bytes = region_bytes;
    ASSERT_TRUE(Ok(spillway_pool_create(device, &options, pool.Reset())));
  }

  void Start() {
    ASSERT_TRUE(Ok(
        spillway_runtime_create(device, graph, plan, &memory, nullptr, nullptr, runtime.Reset())));
    for (int tensor = 0; tensor < kTensors; ++tensor) {
      expected[tensor].fill(static_cast<uint8_t>(tensor));
      ASSERT_TRUE(Ok(spillway_runtime_write(runtime, tensor, 0, expected[tensor].data(), kBytes)));
    }
  }

  // The tensors must hold what that many more ops give.
  void ExpectBytesAfter(int ops) {
    for (int op = 0; op < ops; ++op) {
      Update{expected[(op + 1) % kTensors].data(), expected[op % kTensors].data()}.Apply();
    }
    for (int tensor = 0; tensor < kTensors; ++tensor) {
      Value value;
      ASSERT_TRUE(Ok(spillway_runtime_read(runtime, tensor, 0, value.data(), kBytes)));
      EXPECT_TRUE(value == expected[tensor]) << "tensor " << tensor;
    }
  }

  spillway_counters Counters() const {
    spillway_counters counters{};
    EXPECT_TRUE(Ok(spillway_runtime_get_counters(runtime, &counters, sizeof(counters))));
    return counters;
  }
  spillway_pool_stats Stats() const {
    spillway_pool_stats stats{};
    EXPECT_TRUE(Ok(spillway_pool_get_stats(pool, &stats, sizeof(stats))));
    return stats;
  }

  OwnedRuntime runtime;
  OwnedDevice device;
  OwnedStream stream;
  OwnedGraph graph;
  OwnedPlan plan;
  OwnedPool pool;
  spillway_memory_options memory = Defaults(spillway_memory_options_init);
  std::array<Value, kTensors> expected;
};

TEST_F(RunningTest, FollowsAPlanOnAStream) {
  MakePlan();
  Start();
  void* native = nullptr;
  ASSERT_TRUE(Ok(spillway_stream_get_native(stream, &native)));
  OwnedStream wrapped;
  ASSERT_TRUE(Ok(spillway_stream_wrap(device, native, wrapped.Reset())));

  std::array<Update, 2 * kTensors> updates;
  const auto apply = [](void* update) { static_cast<Update*>(update)->Apply(); };
  for (int step = 0; step < 2; ++step) {
    ASSERT_TRUE(Ok(spillway_runtime_begin_step(runtime, stream)));
    for (int op = 0; op < kTensors; ++op) {
      spillway_operands operands;
      ASSERT_TRUE(Ok(spillway_runtime_begin_op(runtime, op, &operands, sizeof(operands))));
      EXPECT_EQ(operands.native_stream, native);
      Update& update = updates[step * kTensors + op] = UpdateOf(operands);
      ASSERT_TRUE(Ok(spillway_stream_enqueue(wrapped, apply, &update)));
      ASSERT_TRUE(Ok(spillway_runtime_end_op(runtime)));
    }
    ASSERT_TRUE(Ok(spillway_runtime_end_step(runtime)));
  }
  ExpectBytesAfter(2 * kTensors);
  EXPECT_EQ(Counters().planned_steps, 2);
  EXPECT_GT(Counters().to_host.copies, 0);
}

TEST_F(RunningTest, TellsTheOrderOfMovedOps) {
  // Two values are made, and then each is read. There is room for only one.
  OwnedRecorder recorder;
  ASSERT_TRUE(Ok(spillway_recorder_create("moved", recorder.Reset())));
  for (int32_t op = 0; op < 4; ++op) {
    const uint64_t key = op % 2;
    if (op < 2) {
      ASSERT_TRUE(Ok(
          spillway_recorder_add_tensor(recorder, key, "", 256, SPILLWAY_KIND_GRADIENT, nullptr)));
    }
    ASSERT_TRUE(Ok(spillway_recorder_use(recorder, key,
                                         op < 2 ? SPILLWAY_ACCESS_WRITE : SPILLWAY_ACCESS_READ)));
    ASSERT_TRUE(Ok(spillway_recorder_add_op(recorder, "", 1, 0, false, nullptr)));
  }
  ASSERT_TRUE(Ok(spillway_recorder_set_movable(recorder, 2)));
  EXPECT_FALSE(Ok(spillway_recorder_set_movable(recorder, 4)));
  ASSERT_TRUE(Ok(spillway_recorder_to_graph(recorder, graph.Reset())));
  spillway_plan_options options = Defaults(spillway_plan_options_init);
  options.budget_bytes = 256;
  ASSERT_TRUE(Ok(spillway_plan_create(graph, &options, plan.Reset())));
  ASSERT_TRUE(
      Ok(spillway_runtime_create(device, graph, plan, nullptr, nullptr, nullptr, runtime.Reset())));
  std::array<int32_t, 4> order = {};
  for (int32_t place = 0; place < 4; ++place) {
    ASSERT_TRUE(Ok(spillway_runtime_get_op_at(runtime, place, &order[place])));
  }
  EXPECT_EQ(order, (std::array{0, 2, 1, 3}));
  ASSERT_TRUE(Ok(spillway_runtime_get_op_at(runtime, 4, order.data())));
  EXPECT_EQ(order[0], -1);
}

TEST_F(RunningTest, RunsAnOpThatDoesNotFitInSlices) {
  // Op 0 fills each of 64 rows with its number, and op 1 copies them and checks what it finds.
  constexpr int64_t kRows = 64;
  constexpr int64_t kRowBytes = 256;
  OwnedRecorder recorder;
  ASSERT_TRUE(Ok(spillway_recorder_create("sliced", recorder.Reset())));
  for (int32_t op = 0; op < 2; ++op) {
    ASSERT_TRUE(Ok(spillway_recorder_add_tensor(recorder, op, "", kRows * kRowBytes,
                                                SPILLWAY_KIND_ACTIVATION, nullptr)));
    if (op == 1) {
      ASSERT_TRUE(Ok(spillway_recorder_use(recorder, 0, SPILLWAY_ACCESS_READ)));
    }
    ASSERT_TRUE(Ok(spillway_recorder_use(recorder, op, SPILLWAY_ACCESS_WRITE)));
    ASSERT_TRUE(Ok(spillway_recorder_add_op(recorder, "", 1, 0, false, nullptr)));
    ASSERT_TRUE(Ok(spillway_recorder_set_rows(recorder, op, kRows, nullptr, 0)));
  }
  ASSERT_TRUE(Ok(spillway_recorder_to_graph(recorder, graph.Reset())));
  spillway_plan_options options = Defaults(spillway_plan_options_init);
  options.budget_bytes = kRows * kRowBytes / 4;
  ASSERT_TRUE(Ok(spillway_plan_create(graph, &options, plan.Reset())));
  ASSERT_TRUE(
      Ok(spillway_runtime_create(device, graph, plan, nullptr, nullptr, nullptr, runtime.Reset())));
  const spillway_kernel kernel = [](void* right, const spillway_operands* op) -> spillway_error* {
    for (int64_t byte = 0; byte < op->row_count * kRowBytes; ++byte) {
      const auto row = static_cast<uint8_t>(op->first_row + (byte / kRowBytes));
      if (op->op == 1 && static_cast<uint8_t*>(op->reads[0])[byte] == row)
        ++*static_cast<int64_t*>(right);
      static_cast<uint8_t*>(op->writes[0])[byte] = row;
    }
    return nullptr;
  };
  int64_t right = 0;
  ASSERT_TRUE(Ok(spillway_runtime_run_step(runtime, nullptr, kernel, &right)));
  EXPECT_EQ(right, kRows * kRowBytes);
  EXPECT_EQ(Counters().to_host.copies, 0);
}

TEST_F(RunningTest, SwapsToDiskOnDemand) {
  const std::string directory = Path("");
  memory.host_budget_bytes = 0;
  memory.swap_directory = directory.c_str();
  Start();
  ASSERT_TRUE(Ok(spillway_runtime_run_step(runtime, nullptr, Compute, nullptr)));
  ExpectBytesAfter(kTensors);
  EXPECT_EQ(Counters().on_demand_steps, 1);
  EXPECT_GT(Counters().from_disk.bytes, 0);
  EXPECT_EQ(Counters().host_bytes, 0);
}

TEST_F(RunningTest, TakesHostCopiesFromAPinnedPool) {
  auto options = Defaults(spillway_pool_options_init);
  options.pinned = true;
  EXPECT_TRUE(Invalid(spillway_pool_create(device, &options, pool.Reset()), "'limit_bytes'"));
  options.limit_bytes = 2 * kTensors * kBytes;
  ASSERT_TRUE(Ok(spillway_pool_create(device, &options, pool.Reset())));
  memory.pinned_pool = pool;
  Start();
  ASSERT_TRUE(Ok(spillway_runtime_run_step(runtime, nullptr, Compute, nullptr)));
  ExpectBytesAfter(kTensors);
  EXPECT_GE(Stats().peak_live_bytes, kTensors / 2 * kBytes);
}

TEST_F(RunningTest, AKernelThatFailsOrThrowsAbortsTheStepAndLosesNothing) {
  MakePlan();
  Start();
  const spillway_kernel fail = [](void*, const spillway_operands* operands) {
    return operands->op < 4 ? Compute(nullptr, operands)
                            : spillway_error_create(SPILLWAY_DATA_LOSS, "no luck");
  };
  EXPECT_TRUE(Fails(spillway_runtime_run_step(runtime, nullptr, fail, nullptr), SPILLWAY_DATA_LOSS,
                    "no luck"));
  const spillway_kernel raise = [](void*, const spillway_operands*) -> spillway_error* {
    throw std::runtime_error("thrown");
  };
  EXPECT_TRUE(
      Fails(spillway_runtime_run_step(runtime, nullptr, raise, nullptr), SPILLWAY_INTERNAL));
  ExpectBytesAfter(4);
  ASSERT_TRUE(Ok(spillway_runtime_run_step(runtime, nullptr, Compute, nullptr)));
  ExpectBytesAfter(kTensors);
}

TEST_F(RunningTest, MisuseChangesNothing) {
  EXPECT_TRUE(Invalid(
      spillway_runtime_create(device, graph, nullptr, nullptr, nullptr, nullptr, runtime.Reset()),
      "budget"));
  Start();
  Value value{};
  EXPECT_TRUE(Invalid(spillway_runtime_write(runtime, kTensors, 0, value.data(), 1)));
  EXPECT_TRUE(Invalid(spillway_runtime_write(runtime, 0, 0, nullptr, 1), "null"));
  EXPECT_TRUE(Invalid(spillway_runtime_write(runtime, 0, 0, value.data(), -1), "negative"));
  EXPECT_TRUE(Invalid(spillway_runtime_write(runtime, 0, INT64_MAX, value.data(), INT64_MAX)));
  EXPECT_TRUE(Invalid(spillway_runtime_read(runtime, -1, 0, value.data(), 1)));
  EXPECT_TRUE(Invalid(spillway_runtime_read(runtime, 0, -1, value.data(), 1)));
  EXPECT_TRUE(Fails(spillway_runtime_end_op(runtime), SPILLWAY_FAILED_PRECONDITION));
  ASSERT_TRUE(Ok(spillway_runtime_begin_step(runtime, nullptr)));
  spillway_operands operands;
  EXPECT_FALSE(Ok(spillway_runtime_begin_op(runtime, 99, &operands, sizeof(operands))));
  EXPECT_TRUE(Ok(spillway_runtime_abort_step(runtime)));
  ExpectBytesAfter(0);
}

TEST_F(RunningTest, OutlivesEveryHandleThatItWasMadeFrom) {
  MakePlan();
  MakePool(memory.budget_bytes);
  memory.device_pool = pool;
  Start();
  EXPECT_EQ(Stats().live_bytes, memory.budget_bytes);
  ASSERT_TRUE(Ok(spillway_runtime_begin_step(runtime, stream)));
  device.Reset();
  stream.Reset();
  graph.Reset();
  plan.Reset();
  pool.Reset();
  spillway_operands operands;
  ASSERT_TRUE(Ok(spillway_runtime_begin_op(runtime, 0, &operands, sizeof(operands))));
  ASSERT_TRUE(Ok(spillway_runtime_end_op(runtime)));
  ASSERT_TRUE(Ok(spillway_runtime_abort_step(runtime)));
  ASSERT_TRUE(Ok(spillway_runtime_run_step(runtime, nullptr, Compute, nullptr)));
  ExpectBytesAfter(kTensors);
}

TEST_F(RunningTest, APoolHoldsAFreedBlockUntilItsStreamIsDone) {
  MakePool(2 * kBytes, kBytes);
  void* busy = nullptr;
  void* other = nullptr;
  ASSERT_TRUE(Ok(spillway_pool_allocate(pool, kBytes, nullptr, "scratch", &busy)));
  EXPECT_TRUE(Fails(spillway_pool_allocate(pool, 2 * kBytes, nullptr, nullptr, &other),
                    SPILLWAY_RESOURCE_EXHAUSTED, "scratch"));
  EXPECT_TRUE(Invalid(spillway_pool_allocate(pool, -1, nullptr, nullptr, &other)));

  std::promise<void> go;
  std::future<void> gate = go.get_future();
  const auto stall = [](void* future) { static_cast<std::future<void>*>(future)->wait(); };
  EXPECT_TRUE(Ok(spillway_stream_enqueue(stream, stall, &gate)));
  EXPECT_TRUE(Ok(spillway_pool_record_use(pool, busy, stream)));
  EXPECT_TRUE(Ok(spillway_pool_free(pool, busy)));
  EXPECT_TRUE(Fails(spillway_pool_free(pool, busy), SPILLWAY_FAILED_PRECONDITION));
  EXPECT_EQ(Stats().pending_bytes, kBytes);
  go.set_value();

  ASSERT_TRUE(Ok(spillway_pool_trim(pool)));
  EXPECT_EQ(Stats().reserved_bytes, 0);
  EXPECT_TRUE(Ok(spillway_stream_synchronize(stream)));
}

TEST_F(RunningTest, RefusesAStreamOrAPoolOfAnotherDevice) {
  MakePool(memory.budget_bytes);
  ASSERT_TRUE(Ok(spillway_device_open("cpu", device.Reset())));
  Start();
  EXPECT_TRUE(Invalid(spillway_runtime_begin_step(runtime, stream)));
  memory.device_pool = pool;
  EXPECT_TRUE(Invalid(
      spillway_runtime_create(device, graph, nullptr, &memory, nullptr, nullptr, runtime.Reset())));
}

TEST_F(RunningTest, MeasuresTheHardware) {
  OwnedHardware hardware;
  EXPECT_FALSE(Ok(spillway_hardware_measure(device, Path("missing").c_str(), hardware.Reset())));
  ASSERT_TRUE(Ok(spillway_hardware_measure(device, nullptr, hardware.Reset())));
  spillway_hardware_info measured;
  ASSERT_TRUE(Ok(spillway_hardware_get_info(hardware, &measured, sizeof(measured))));
  EXPECT_TRUE(Mentions(measured.name, {"cpu"}));
  EXPECT_GT(measured.h2d_bytes_per_s, 0);
}

}  // namespace
}  // namespace spillway
