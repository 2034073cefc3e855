#include <cmath>
#include <functional>
#include <limits>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "gtest/gtest.h"
#include "proto/fingerprint.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/presets.h"
#include "proto/validate.h"
#include "tests/proto/samples.h"

namespace spillway {
namespace {

using Edit = std::function<void(Graph&)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Bytes kHuge = std::numeric_limits<Bytes>::max();
constexpr TensorId kW(0);
constexpr TensorId kX(1);
constexpr TensorId kH(2);
constexpr TensorId kG(3);
constexpr OpIndex kForward(0);
constexpr OpIndex kBackward(1);
constexpr OpIndex kUpdate(2);

Graph Edited(const Edit& edit) {
  Graph graph = SampleGraph();
  edit(graph);
  return graph;
}

ContiguousGroup& Packed(Graph& graph) { return graph.ops[kBackward].contiguous[0]; }

TEST(ValidateGraph, AcceptsWhatTheFormatAllows) {
  EXPECT_TRUE(ValidateGraph(SampleGraph()).ok());
  EXPECT_TRUE(ValidateGraph(Edited([](Graph& g) { g.ops[kForward].reads.push_back(kW); })).ok());
  EXPECT_TRUE(ValidateGraph(Edited([](Graph& g) { g.tensors.Add({"unused", 7}); })).ok());
  EXPECT_TRUE(ValidateGraph(Edited([](Graph& g) { g.ops.Add({}); })).ok());
  EXPECT_TRUE(ValidateGraph({.tensors = {{"all", kMaxBytes}}}).ok());
}

TEST(ValidateGraph, NamesThePlaceAndCauseOfEachFlaw) {
  const std::vector<std::pair<Edit, std::string_view>> cases = {
      {[](Graph& g) { g.tensors[kW].bytes = -1; }, "tensor 0 (w) has a negative size"},
      {[](Graph& g) { g.tensors[kW].bytes = kHuge; }, "past the limit"},
      {[](Graph& g) { g.tensors[kW].bytes = kMaxBytes; }, "tensor 1 (x) takes 5000000000 bytes"},
      {[](Graph& g) { g.tensors[kH].held_until = OpIndex(3); }, "(h) is held until op 3"},
      {[](Graph& g) { g.tensors[kH].held_until = OpIndex(-1); }, "(h) is held until op -1"},
      {[](Graph& g) { g.tensors[kG].restorable_hold = true; }, "(g) has a restorable_hold, but no"},
      {[](Graph& g) { g.tensors.Add({"z\n", 1, TensorKind::kOutput}); }, R"((z\n) is an OUTPUT)"},
      {[](Graph& g) { g.ops[kForward].reads.emplace_back(7); }, "(forward) reads tensor 7, but"},
      {[](Graph& g) { g.ops[kUpdate].writes.emplace_back(-1); }, "(update) writes tensor -1"},
      {[](Graph& g) { g.ops[kForward].reads.push_back(kG); }, "reads tensor 3 (g) before any"},
      {[](Graph& g) { g.ops[kForward].reads.push_back(kH); }, "reads tensor 2 (h) before any"},
      {[](Graph& g) { g.ops[kUpdate].time_us = -1; }, "op 2 (update): time_us is -1"},
      {[](Graph& g) { g.ops[kUpdate].time_us = std::nan(""); }, "time_us is nan"},
      {[](Graph& g) { g.ops[kUpdate].time_us = kMaxTimeUs; }, "the step past the limit"},
      {[](Graph& g) { g.ops[kUpdate].flops = kInfinity; }, "flops is inf"},
      {[](Graph& g) { Packed(g).tensors[0] = kW; }, "tensor 0 in a contiguous group, but neither"},
      {[](Graph& g) { Packed(g).tensors[0] = TensorId(99); }, "tensor 99 in a contiguous group"},
      {[](Graph& g) { Packed(g).tensors[0] = kG; }, "lists tensor 3 (g) twice"},
      {[](Graph& g) { g.ops[kBackward].contiguous.push_back({{kG}}); }, "(g) twice"},
      {[](Graph& g) { Packed(g).padded_bytes.pop_back(); }, "2 tensors with 1 padded sizes"},
      {[](Graph& g) { Packed(g).padded_bytes[1] = 99; }, "pads tensor 3 (g) to 99 bytes"},
      {[](Graph& g) { Packed(g).padded_bytes[1] = kHuge; }, "past the limit"},
      {[](Graph& g) { g.pins[0].tensor = TensorId(7); }, "pin 0 is of tensor 7"},
      {[](Graph& g) { g.pins[0].last_op = OpIndex(3); }, "pin 0 names op 3"},
      {[](Graph& g) { g.pins[0].first_op = kUpdate; }, "pin 0 ends at op 1, before"},
  };
  for (const auto& [edit, cause] : cases)
    EXPECT_TRUE(Refuses(ValidateGraph(Edited(edit)), {cause}));
}

TEST(ValidateGraph, NamesEachFlawOfPartsAndLookups) {
  constexpr TensorId kTable(0);
  constexpr TensorId kRows(1);
  constexpr TensorId kCache(2);
  const auto lookup = [](Graph& g) -> Lookup& { return g.ops.front().lookups.front(); };
  const std::vector<std::pair<Edit, std::string_view>> cases = {
      {[&](Graph& g) { g.tensors[kCache].changed_bytes.reset(); }, "(cache) has filled_bytes, but"},
      {[&](Graph& g) { g.tensors[kRows].changed_bytes = 1; }, "changed_bytes, but is not persis"},
      {[&](Graph& g) { g.tensors[kCache].changed_bytes = -1; }, "changed_bytes is -1"},
      {[&](Graph& g) { g.tensors[kCache].changed_bytes = 1025; }, "must be from 0 to 1024"},
      {[&](Graph& g) { g.tensors[kCache].filled_bytes = -1; }, "filled_bytes is -1"},
      {[&](Graph& g) { g.tensors[kCache].filled_bytes = 1025; }, "filled_bytes is 1025"},
      {[&](Graph& g) { lookup(g).table = TensorId(3); }, "(embed) looks up tensor 3, but"},
      {[&](Graph& g) { lookup(g).table = kRows; }, "(rows), which is not persistent"},
      {[&](Graph& g) { lookup(g).into = TensorId(-1); }, "into tensor -1, which it must overwrite"},
      {[&](Graph& g) { g.tensors[kRows].kind = TensorKind::kBuffer; }, "cannot be persistent"},
      {[&](Graph& g) { g.ops.Add({.reads = {kRows}, .writes = {kRows}, .lookups = {lookup(g)}}); },
       "which it must overwrite"},
      {[&](Graph& g) { g.ops.front().lookups.push_back({kCache, kRows}); }, "same table or result"},
      {[&](Graph& g) {
         g.ops.front().writes.push_back(g.tensors.Add({"more", 1}));
         g.ops.front().lookups.push_back({kTable, g.ops.front().writes.back()});
       },
       "same table or result"},
      {[&](Graph& g) { g.ops.front().writes.push_back(kTable); }, "(table), which it writes"},
      {[&](Graph& g) { g.ops.front().recomputable = true; }, "neither recomputable nor row-wise"},
      {[&](Graph& g) { g.ops.front().rows = 2; }, "neither recomputable nor row-wise"},
      {[&](Graph& g) { g.ops.Add({.writes = {kTable}, .movable = true}); }, "can be movable"},
      {[&](Graph& g) {
         g.ops.Add({.writes = {kTable}});
         g.ops.front().movable = true;
       },
       "can be movable"},
  };
  for (const auto& [edit, cause] : cases) {
    Graph graph = SampleGraphWithParts();
    edit(graph);
    EXPECT_TRUE(Refuses(ValidateGraph(graph), {cause}));
  }
  Graph allowed = SampleGraphWithParts();
  allowed.ops.front().movable = true;
  EXPECT_TRUE(ValidateGraph(allowed).ok());
}

TEST(ValidateGraph, StatesItsLimits) {
  EXPECT_TRUE(ValidateGraphSize(kMaxTensors, kMaxOps).ok());
  EXPECT_TRUE(Refuses(ValidateGraphSize(kMaxTensors + 1, 1), {"tensors", "16000000"}));
  EXPECT_TRUE(Refuses(ValidateGraphSize(1, kMaxOps + 1), {"ops", "8000000"}));
}

TEST(ValidateHardware, NamesTheField) {
  for (const Hardware& preset : HardwarePresets()) EXPECT_TRUE(ValidateHardware(preset).ok());
  EXPECT_TRUE(Refuses(ValidateHardware({.h2d_bytes_per_s = 0}), {"h2d_bytes_per_s is 0"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.d2h_bytes_per_s = std::nan("")}), {"d2h_bytes_per_s"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.move_bytes_per_s = kInfinity}), {"move_bytes_per_s"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.copy_latency_us = -1}), {"copy_latency_us"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.disk_read_bytes_per_s = -5}), {"disk_read"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.disk_write_bytes_per_s = 1e-300}), {"disk_write"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.disk_latency_us = 1e300}), {"disk_latency_us"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.flops_per_s = 0}), {"flops_per_s is 0"}));
  EXPECT_TRUE(Refuses(ValidateHardware({.memory_bytes_per_s = -1}), {"memory_bytes_per_s"}));
}

// Saved plans hold fingerprints: if this value changes, they are all refused.
TEST(Fingerprint, NeverChanges) { EXPECT_EQ(Fingerprint(SampleGraph()), "55b1e2c9e4f83bf6"); }

TEST(Fingerprint, IgnoresWhatCannotInvalidateAPlan) {
  const Graph graph = Edited([](Graph& g) {
    g.name = g.description = g.tensors[kW].name = g.ops[kForward].name = "other";
    g.ops[kForward].time_us = g.ops[kForward].flops = 99;
    g.ops[kForward].recomputable = false;
    g.ops[kForward].reads = {kX, kW, kX};
    g.tensors[kW].changed_bytes = g.tensors[kW].filled_bytes = 1;
    g.pins.push_back(g.pins.front());
  });
  EXPECT_EQ(Fingerprint(graph), Fingerprint(SampleGraph()));
}

TEST(Fingerprint, TellsEveryOtherChangeApart) {
  const std::vector<Edit> edits = {
      [](Graph&) {},
      [](Graph& g) { ++g.tensors[kW].bytes; },
      [](Graph& g) { g.tensors[kW].kind = TensorKind::kInput; },
      [](Graph& g) { g.tensors[kX].held_until.reset(); },
      [](Graph& g) { g.tensors[kX].restorable_hold = true; },
      [](Graph& g) { g.tensors[kH].restorable_hold = true; },
      [](Graph& g) { g.tensors.Add({}); },
      [](Graph& g) { g.ops.Add({}); },
      [](Graph& g) { g.ops[kForward].reads = {kW}; },
      [](Graph& g) { g.ops[kForward] = {.reads = {kW}, .writes = {kX, kH}}; },
      [](Graph& g) { std::swap(g.ops[kBackward], g.ops[kUpdate]); },
      [](Graph& g) { std::swap(Packed(g).tensors[0], Packed(g).tensors[1]); },
      [](Graph& g) { Packed(g).padded_bytes.clear(); },
      [](Graph& g) { g.ops[kUpdate].contiguous.clear(); },
      [](Graph& g) { g.pins[0].last_op = kUpdate; },
      [](Graph& g) { g.pins.clear(); },
  };
  std::set<std::string> fingerprints;
  for (const Edit& edit : edits) fingerprints.insert(Fingerprint(Edited(edit)));
  EXPECT_EQ(fingerprints.size(), edits.size());
}

}  // namespace
}  // namespace spillway
