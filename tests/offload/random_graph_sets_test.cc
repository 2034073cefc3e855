// Several seeded graphs over one set of weights, caches and tables must give the bytes of unlimited
// memory, wherever those lie, whatever is planned, and whatever fails on the way.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "gtest/gtest.h"
#include "planner/check/footprint.h"
#include "planner/graph_mem_statistic.h"
#include "planner/mem_offload_strategy.h"
#include "tests/memory/test_util.h"
#include "tests/offload/rig.h"

namespace spillway {
namespace {

constexpr int kWeights = 5;
constexpr int kCaches = 3;
constexpr Bytes kCacheBytes = 20'000;
constexpr Bytes kTableBytes = 100'000;
constexpr Bytes kMostActivationBytes = 9000;

using Access = GraphMemStatistic::Access;
using Spans = std::vector<std::span<std::byte>>;

// Every byte that it writes depends on all that it reads.
void Mix(const Spans& reads, const Spans& writes) {
  size_t seed = 0;
  for (const std::span<std::byte> read : reads) {
    seed = (3 * seed) +
           std::hash<std::string_view>()({reinterpret_cast<char*>(read.data()), read.size()});
  }
  for (const std::span<std::byte> write : writes) {
    std::ranges::copy(Pattern(std::ssize(write), seed++), write.begin());
  }
}

Graph RandomModel(Random& random, const std::map<std::string, Data>& values) {
  GraphMemStatistic recorder;
  int key = 0;
  std::map<std::string, int> keys;
  const auto shared = [&](const std::string& name) {
    if (keys.emplace(name, key).second) {
      EXPECT_OK(
          recorder.Add(key++, {name, std::ssize(values.at(name)), TensorKind::kBuffer}).status());
    }
    return keys[name];
  };
  const auto make = [&](TensorKind kind) {
    EXPECT_OK(recorder.Add(key, {"", kMostActivationBytes, kind}).status());
    return key++;
  };
  const auto end_op = [&](bool recomputable) {
    EXPECT_OK(recorder.Compute({.time_us = 5, .recomputable = recomputable}).status());
  };
  const bool trains = random.Chance(0.4);
  std::vector<int> activations = {make(TensorKind::kInput)};
  for (int layer = 0; layer < 10; ++layer) {
    const std::string weight = absl::StrCat("weight", random.Below(kWeights));
    const std::string cache = absl::StrCat("cache", random.Below(kCaches));
    EXPECT_OK(recorder.Get(activations.back(), Access::kRead));
    EXPECT_OK(recorder.Get(activations[random.Below(activations.size())], Access::kRead));
    const int what = random.Below(6);
    if (what == 0) {
      EXPECT_OK(recorder.WritePart(shared(cache), 3000));
      end_op(false);
      continue;
    }
    if (what == 1 && trains) {
      EXPECT_OK(recorder.Get(shared(weight), Access::kUpdate));
      end_op(false);
      continue;
    }
    const int result = make(TensorKind::kActivation);
    if (what == 2) {
      EXPECT_OK(recorder.LookUp(shared(random.Chance(0.5) ? "table" : weight), result));
    } else {
      EXPECT_OK(recorder.Get(shared(what == 3 ? cache : weight), Access::kRead));
      EXPECT_OK(recorder.Get(result, Access::kWrite));
    }
    end_op(/*recomputable=*/what > 3);
    activations.push_back(result);
  }
  // So that every cache may start empty, whichever graph runs first.
  for (int cache = 0; cache < kCaches; ++cache) {
    EXPECT_OK(recorder.WritePart(shared(absl::StrCat("cache", cache)), 100));
    end_op(false);
  }
  EXPECT_OK(recorder.Get(activations.back(), Access::kRead));
  EXPECT_OK(recorder.Get(make(TensorKind::kOutput), Access::kWrite));
  end_op(false);
  return Must(recorder.ToGraph());
}

class Trial {
 public:
  explicit Trial(uint64_t seed)
      : random_(seed),
        device_({.detect_races = true, .interleaving_seed = seed, .faults = &faults_}),
        stream_(Must(device_.CreateStream())) {
    for (int weight = 0; weight < kWeights; ++weight) {
      values_[absl::StrCat("weight", weight)] =
          Pattern(5000 + random_.Below(15'000), random_.Next());
    }
    for (int cache = 0; cache < kCaches; ++cache)
      values_[absl::StrCat("cache", cache)].resize(kCacheBytes);
    values_["table"] = Pattern(kTableBytes, seed);
    for (const auto& [name, value] : values_) filled_[name] = IsCache(name) ? 0 : std::ssize(value);
    CreateRuntimes();
    SupplyValues();
  }

  void RunSteps(int count) {
    size_t graph = 0;
    for (int step = 0; step < count; ++step) {
      if (random_.Chance(0.3)) graph = random_.Below(runtimes_.size());
      Runtime& runtime = *runtimes_[graph];
      if (step > 0) {
        ASSERT_NO_FATAL_FAILURE(ChangeFromOutside(runtime));
      }
      ASSERT_NO_FATAL_FAILURE(RunStep(runtime));
      ASSERT_OK(runtime.CheckInvariants());
      if (random_.Chance(0.3) || step + 1 == count) {
        ASSERT_NO_FATAL_FAILURE(CheckPersistent(runtime));
      }
    }
    ASSERT_OK(device_.CheckRaces());
  }

  Counters counters() const { return runtimes_[0]->counters(); }
  int64_t faults() const { return faults_.injected(); }

 private:
  static bool IsCache(const std::string& name) { return name.starts_with("cache"); }

  void CreateRuntimes() {
    std::vector<Graph> graphs;
    Bytes least = 0;
    for (int graph = 0; graph < 3; ++graph) {
      least = std::max(least,
                       FindLeastBudget(graphs.emplace_back(RandomModel(random_, values_))).bytes);
    }
    MemoryOptions memory = {
        .budget_bytes = AlignUp(least + random_.Below(random_.Chance(0.8) ? 60'000 : 600'000))};
    if (random_.Chance(0.7)) memory.swap_file = SmallSwapFile(&faults_);
    if (memory.swap_file && random_.Chance(0.3)) memory.host_budget_bytes = 64 * kKiB;
    const Kernel recompute = [this](const Operands& operands) { return Launch(operands); };
    for (const Graph& graph : graphs) {
      std::optional<Plan> plan;
      if (random_.Chance(0.5)) {
        plan = Must(MemOffloadStrategy::Create(
                        graph,
                        {.budget_bytes = least + random_.Below(1 + *memory.budget_bytes - least),
                         .hardware = {.h2d_bytes_per_s = 1e8, .d2h_bytes_per_s = 1e8},
                         .effort = 0,
                         .host_budget_bytes =
                             memory.host_budget_bytes ? std::optional(0) : std::nullopt,
                         .use_disk = memory.host_budget_bytes.has_value()}))
                   .plan();
      }
      if (!runtimes_.empty()) {
        runtimes_.push_back(Must(runtimes_[0]->Share(graph, plan ? &*plan : nullptr, recompute)));
      } else {
        runtimes_.push_back(Must(plan
                                     ? Runtime::Create(device_, graph, *plan, {memory, recompute})
                                     : Runtime::CreateOnDemand(device_, graph, memory, recompute)));
      }
      if (random_.Chance(0.4)) {
        EXPECT_OK(runtimes_.back()->PlanItself({.effort = 0}, /*measures_hardware=*/false));
      }
    }
  }

  void Supply(Runtime& runtime, TensorId id) {
    const Data& value = values_[runtime.graph().tensors[id].name];
    const std::span<const std::byte> bytes = value;
    const int how = random_.Below(4);
    if (how == 0) {
      const std::string path = absl::StrCat(testing::TempDir(), "/value", lent_.size());
      std::remove(path.c_str());
      std::ofstream(path, std::ios::binary)
          .put('!')
          .write(reinterpret_cast<const char*>(value.data()), std::ssize(value));
      lent_.emplace_back();
      EXPECT_OK(runtime.UseFile(id, {path, 1, std::ssize(value)}));
    } else if (how == 1) {
      EXPECT_OK(runtime.UseMemory(id, lent_.emplace_back(value)));
    } else {
      const size_t split = how == 2 ? 0 : random_.Below(value.size());
      EXPECT_OK(runtime.Write(id, bytes.subspan(split), static_cast<Bytes>(split)));
      EXPECT_OK(runtime.Write(id, bytes.first(split)));
    }
  }

  void SupplyValues() {
    std::map<std::string, bool> supplied;
    for (const auto& runtime : runtimes_) {
      for (const TensorId id : runtime->graph().tensors.ids()) {
        const std::string& name = runtime->graph().tensors[id].name;
        if (!name.empty() && !IsCache(name) && !std::exchange(supplied[name], true))
          Supply(*runtime, id);
      }
    }
  }

  // It leaves no gap after what is filled, since a gap's bytes could be anything.
  ByteRange PartToWrite(const std::string& name) {
    const Bytes size = std::ssize(values_[name]);
    const Bytes begin = random_.Chance(0.6) ? filled_[name] : random_.Below(filled_[name] + 1);
    const ByteRange part = {begin, std::min(size, begin + random_.Below(1500))};
    filled_[name] = std::max(filled_[name], part.end);
    return part;
  }

  void ChangeFromOutside(Runtime& runtime) {
    for (const TensorId id : runtime.graph().tensors.ids()) {
      const std::string& name = runtime.graph().tensors[id].name;
      if (name.empty() || !random_.Chance(0.08)) continue;
      if (random_.Chance(0.5)) {
        const ByteRange part = PartToWrite(name);
        const Data bytes = Pattern(part.bytes(), random_.Next());
        std::ranges::copy(bytes, values_[name].begin() + part.begin);
        ASSERT_OK(runtime.Write(id, bytes, part.begin));
      } else if (IsCache(name)) {
        filled_[name] = random_.Below(filled_[name] + 1);
        ASSERT_OK(runtime.SetSize(id, filled_[name]));
      } else {
        values_[name] = Pattern(std::ssize(values_[name]), random_.Next());
        Supply(runtime, id);
      }
    }
  }

  // What one op touches of each of its operands.
  struct Touched {
    std::vector<ByteRange> reads;
    std::vector<ByteRange> writes;  // All are of its one write.
    Bytes looked_up = 0;
  };

  static void RunOp(const Touched& touched, const Operands& operands) {
    const auto part = [](void* start, ByteRange range) {
      return std::span(static_cast<std::byte*>(start) + range.begin, range.bytes());
    };
    Spans reads = {part(operands.writes[0], {0, touched.looked_up})};
    Spans writes;
    for (size_t read = 0; read < touched.reads.size(); ++read) {
      reads.push_back(part(operands.reads[read], touched.reads[read]));
    }
    for (const ByteRange range : touched.writes) writes.push_back(part(operands.writes[0], range));
    Mix(reads, writes);
  }

  absl::Status Launch(const Operands& operands) {
    const Touched& touched = touched_[operands.op];
    std::vector<AccessedBytes> reads;
    std::vector<AccessedBytes> writes;
    reads.reserve(touched.reads.size());
    writes.reserve(touched.writes.size());
    for (size_t read = 0; read < touched.reads.size(); ++read) {
      reads.push_back({operands.reads[read], touched.reads[read].end});
    }
    for (const ByteRange range : touched.writes) {
      writes.push_back({static_cast<std::byte*>(operands.writes[0]) + range.begin, range.bytes()});
    }
    if (operands.stream == nullptr) {
      for (const auto [data, bytes] : reads)
        device_.NoteHostAccess(spillway::Access::kRead, data, bytes);
      for (const auto [data, bytes] : writes)
        device_.NoteHostAccess(spillway::Access::kWrite, data, bytes);
      RunOp(touched, operands);
      return absl::OkStatus();
    }
    const auto run = [touched, from = std::vector(operands.reads.begin(), operands.reads.end()),
                      to = operands.writes[0]] {
      RunOp(touched, {.reads = from, .writes = {&to, 1}});
    };
    return LaunchOnCpu(*operands.stream, {.run = run, .reads = reads, .writes = writes});
  }

  // Chooses the op's parts, and runs it on `expected`.
  void RunInUnlimitedMemory(Runtime& runtime, OpIndex index, Bytes size,
                            IndexedVector<TensorId, Data>& transient) {
    const Graph& graph = runtime.graph();
    const Op& op = graph.ops[index];
    const auto value_of = [&](TensorId id) -> Data& {
      return graph.tensors[id].name.empty() ? transient[id] : values_[graph.tensors[id].name];
    };
    const auto all_of = [&](TensorId id) {
      return ByteRange{0, graph.tensors[id].name.empty() ? size : filled_[graph.tensors[id].name]};
    };
    Touched& touched = touched_[index] = {};
    std::vector<void*> reads;
    for (const TensorId id : op.reads) {
      touched.reads.push_back(all_of(id));
      reads.push_back(value_of(id).data());
    }
    const TensorId result = op.writes[0];
    touched.writes = {all_of(result)};
    if (const std::string& name = graph.tensors[result].name; IsCache(name)) {
      touched.writes = {PartToWrite(name), PartToWrite(name)};
      if (random_.Chance(0.95)) {
        ASSERT_OK(runtime.SetParts(index, result, touched.writes));
      }
    }
    for (const Lookup& lookup : op.lookups) {
      const Data& table = value_of(lookup.table);
      std::vector<ByteRange> rows;
      for (const Bytes row = size / 3; std::ssize(rows) < 3; touched.looked_up += row) {
        rows.push_back(ByteRange::At(random_.Below(std::ssize(table) - row), row));
        std::copy_n(table.begin() + rows.back().begin, row,
                    transient[result].begin() + touched.looked_up);
      }
      ASSERT_OK(runtime.SetParts(index, lookup.table, rows));
    }
    void* const write = value_of(result).data();
    RunOp(touched, {.reads = reads, .writes = {&write, 1}});
  }

  template <typename Call>
  auto Retrying(Call call) {
    auto result = call();
    // An error may come from a copy that was enqueued before the fault was cleared.
    for (int attempt = 0; attempt < 2 && !result.ok(); ++attempt) {
      faults_.Clear();
      result = call();
    }
    return result;
  }

  void RunStep(Runtime& runtime) {
    const Graph& graph = runtime.graph();
    const Bytes size = 1 + random_.Below(kMostActivationBytes);
    IndexedVector<TensorId, Data> transient(graph.tensors.size(), Data(kMostActivationBytes));
    const TensorId input(0);
    const TensorId output(graph.tensors.next_id().value() - 1);
    transient[input] = Pattern(size, random_.Next());
    ASSERT_OK(runtime.Write(input, transient[input]));
    for (const TensorId id : graph.tensors.ids()) {
      if (graph.tensors[id].name.empty() && random_.Chance(0.8)) {
        ASSERT_OK(runtime.SetSize(id, size));
      }
    }
    touched_.resize(graph.ops.size());
    if (random_.Chance(0.25)) {
      constexpr std::array kFaults = {Fault::kFileWrite, Fault::kFileWrite, Fault::kFileRead,
                                      Fault::kCopy};
      faults_.Fail(kFaults[random_.Below(kFaults.size())], /*after=*/random_.Below(8));
    }
    ASSERT_OK(
        Retrying([&] { return runtime.BeginStep(random_.Chance(0.5) ? stream_.get() : nullptr); }));
    for (const OpIndex op : graph.ops.ids()) {
      if (random_.Chance(0.005)) {
        ASSERT_OK(Retrying([&] { return runtime.AbortStep(); }));
        faults_.Clear();
        return;
      }
      ASSERT_NO_FATAL_FAILURE(RunInUnlimitedMemory(runtime, op, size, transient));
      const absl::StatusOr<Operands> operands = Retrying([&] { return runtime.BeginOp(op); });
      ASSERT_OK(operands.status());
      ASSERT_OK(Launch(*operands));
      ASSERT_OK(runtime.EndOp());
    }
    ASSERT_OK(Retrying([&] { return runtime.EndStep(); }));
    faults_.Clear();
    Data result(size);
    ASSERT_OK(runtime.Read(output, result));
    transient[output].resize(size);
    ASSERT_TRUE(result == transient[output]);
  }

  void CheckPersistent(Runtime& runtime) {
    for (const TensorId id : runtime.graph().tensors.ids()) {
      const std::string& name = runtime.graph().tensors[id].name;
      if (name.empty()) continue;
      Data value(filled_[name]);
      ASSERT_OK(runtime.Read(id, value));
      ASSERT_TRUE(std::ranges::equal(value, std::span(values_[name]).first(value.size()))) << name;
    }
  }

  Random random_;
  FaultInjector faults_;
  CpuDevice device_;
  const std::unique_ptr<Stream> stream_;
  std::map<std::string, Data> values_;
  std::map<std::string, Bytes> filled_;
  std::vector<Data> lent_;
  IndexedVector<OpIndex, Touched> touched_;
  std::vector<std::unique_ptr<Runtime>> runtimes_;
};

TEST(RandomGraphSets, GiveTheBytesOfUnlimitedMemory) {
  Counters seen;
  int64_t faults = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Trial trial(seed);
    ASSERT_NO_FATAL_FAILURE(trial.RunSteps(14));
    const Counters counters = trial.counters();
    seen.planned_steps += counters.planned_steps;
    seen.on_demand_steps += counters.on_demand_steps;
    seen.plans_made += counters.plans_made;
    seen.recomputed_ops += counters.recomputed_ops;
    faults += trial.faults();
  }
  EXPECT_GT(std::min(seen.planned_steps, seen.on_demand_steps), 60);
  EXPECT_GT(std::min({seen.plans_made, seen.recomputed_ops, faults}), 5);
}

}  // namespace
}  // namespace spillway
