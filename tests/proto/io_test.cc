#include "proto/io.h"

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/random.h"
#include "gtest/gtest.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "proto/presets.h"
#include "proto/validate.h"
#include "tests/proto/samples.h"
#include "tests/proto/scratch.h"

namespace spillway {
namespace {

using Replacements = std::vector<std::pair<std::string_view, std::string_view>>;

constexpr std::string_view kEncodings[] = {".json", ".txtpb", ".pb"};

std::string Sample(std::string_view kind, std::string_view extension, int version = 1) {
  return absl::StrCat("tests/proto/samples/", kind, "_v", version, extension);
}

template <typename Value>
testing::AssertionResult Holds(const absl::StatusOr<Value>& read, const Value& expected) {
  if (!read.ok()) return testing::AssertionFailure() << read.status();
  return *read == expected ? testing::AssertionSuccess()
                           : testing::AssertionFailure() << "another value was read";
}

class IoTest : public ScratchTest {
 protected:
  std::string Edited(std::string_view kind, const Replacements& replacements,
                     std::string_view extension = ".json") const {
    std::string text = Contents(Sample(kind, extension));
    for (const auto& replacement : replacements) {
      EXPECT_GT(absl::StrReplaceAll({replacement}, &text), 0) << replacement.first;
    }
    return Put(absl::StrCat("edited", extension), text);
  }
};

TEST_F(IoTest, ReadsVersionOne) {
  for (const std::string_view extension : kEncodings) {
    EXPECT_TRUE(Holds(ReadGraph(Sample("graph", extension)), SampleGraph())) << extension;
    EXPECT_TRUE(Holds(ReadPlan(Sample("plan", extension)), SamplePlan())) << extension;
    EXPECT_TRUE(Holds(ReadHardware(Sample("hardware", extension)), SampleHardware())) << extension;
  }
}

TEST_F(IoTest, ReadsVersionTwo) {
  for (const std::string_view extension : kEncodings) {
    EXPECT_TRUE(Holds(ReadGraph(Sample("graph", extension, 2)), SampleGraphOfVersionTwo()))
        << extension;
    EXPECT_TRUE(Holds(ReadGraph(Sample("graph_with_parts", extension, 2)), SampleGraphWithParts()))
        << extension;
    EXPECT_TRUE(Holds(ReadPlan(Sample("plan", extension, 2)), SamplePlanOfVersionTwo()))
        << extension;
    EXPECT_TRUE(Holds(ReadHardware(Sample("hardware", extension, 2)), SampleHardwareOfVersionTwo()))
        << extension;
  }
}

TEST_F(IoTest, WritesTheOldestVersionThatHasEveryField) {
  ASSERT_TRUE(WriteGraph(SampleGraph(), Path("a.pb")).ok());
  EXPECT_EQ(Contents(Path("a.pb")), Contents(Sample("graph", ".pb")));
  ASSERT_TRUE(WriteGraph(SampleGraphOfVersionTwo(), Path("a.pb")).ok());
  EXPECT_EQ(Contents(Path("a.pb")), Contents(Sample("graph", ".pb", 2)));
  ASSERT_TRUE(WriteHardware(SampleHardwareOfVersionTwo(), Path("a.pb")).ok());
  EXPECT_EQ(Contents(Path("a.pb")), Contents(Sample("hardware", ".pb", 2)));
  for (const Hardware& preset : HardwarePresets()) {
    ASSERT_TRUE(WriteHardware(preset, Path("a.txtpb")).ok());
    EXPECT_TRUE(Mentions(Contents(Path("a.txtpb")), {"format_version: 1"})) << preset.name;
    EXPECT_TRUE(Holds(ReadHardware(Path("a.txtpb")), preset)) << preset.name;
  }
}

TEST_F(IoTest, PartsAndLookupsEachNeedVersionTwo) {
  Graph only_parts = SampleGraphWithParts();
  only_parts.ops.front().lookups.clear();
  only_parts.tensors.back().changed_bytes = 0;
  Graph only_lookups = SampleGraphWithParts();
  only_lookups.tensors.back().changed_bytes.reset();
  only_lookups.tensors.back().filled_bytes.reset();
  for (const Graph& graph : {only_parts, only_lookups}) {
    for (const std::string_view extension : kEncodings) {
      const std::string path = Path(absl::StrCat("a", extension));
      ASSERT_TRUE(WriteGraph(graph, path).ok());
      EXPECT_TRUE(Holds(ReadGraph(path), graph)) << extension;
    }
    EXPECT_TRUE(Mentions(Contents(Path("a.txtpb")), {"format_version: 2"}));
  }
}

TEST_F(IoTest, ReadsWhatItWrites) {
  Graph graph = SampleGraphOfVersionTwo();
  graph.name = std::string("\0\x1b\\\n},{\"", 8);
  graph.tensors.Add({"more than a double holds", (Bytes{1} << 59) + 1});
  graph.ops.Add({.time_us = 1.0 / 3});
  for (const char* name : {"a.json", "a.JSON.Gz", "a.txtpb", "a.textproto.gz", "a.pbtxt", "a.pb",
                           "a.json.BINPB", "a.pb.gz"}) {
    SCOPED_TRACE(name);
    ASSERT_TRUE(WriteGraph(graph, Path(name)).ok());
    EXPECT_TRUE(Holds(ReadGraph(Path(name)), graph));
    ASSERT_TRUE(WritePlan(SamplePlanOfVersionTwo(), Path(name)).ok());
    EXPECT_TRUE(Holds(ReadPlan(Path(name)), SamplePlanOfVersionTwo()));
    ASSERT_TRUE(WriteHardware(SampleHardware(), Path(name)).ok());
    EXPECT_TRUE(Holds(ReadHardware(Path(name)), SampleHardware()));
  }
}

TEST_F(IoTest, ReadsFilesOfManyBlocks) {
  Graph graph;
  for (int op = 0; op < 20'000; ++op) {
    const TensorId output = graph.tensors.Add({std::string(op % 97, 'n') + "ä\"", op});
    graph.ops.Add({.name = absl::StrCat("op", op), .writes = {output}, .time_us = op / 7.0});
  }
  for (const std::string_view extension : kEncodings) {
    const std::string path = Path(absl::StrCat("large", extension));
    ASSERT_TRUE(WriteGraph(graph, path).ok());
    EXPECT_GT(std::filesystem::file_size(path), kMiB);
    EXPECT_TRUE(Holds(ReadGraph(path), graph)) << extension;
  }
}

TEST_F(IoTest, RefusesSlotsInAPlanOfVersionOne) {
  EXPECT_TRUE(Refuses(ReadPlan(Put("a.json", R"({"slots": [{"tensor": 0}]})")).status(),
                      {"needs a format_version of 2"}));
}

TEST_F(IoTest, WritesJsonThatOtherToolsExpect) {
  ASSERT_TRUE(WritePlan(SamplePlanOfVersionTwo(), Path("a.json")).ok());
  EXPECT_TRUE(Mentions(absl::StrReplaceAll(Contents(Path("a.json")), {{" ", ""}, {"\n", ""}}),
                       {R"("format_version":2)", R"("budget_bytes":6000000000)",
                        R"({"type":"MALLOC","tensor":1,"offset":8192})",
                        R"({"type":"COMPUTE","op":0})", R"({"type":"SWAP_OUT","tensor":0})"}));
}

TEST_F(IoTest, HandEditedFilesGiveTheSameGraph) {
  const std::vector<Replacements> edits = {
      {{R"({"format)", "\xEF\xBB\xBF{\"format"}, {"\n", "\r\n"}},
      {{R"("format_version": 1, )", ""}},
      {{"time_us", "timeUs"}, {"held_until", "heldUntil"}, {"padded_bytes", "paddedBytes"}},
      {{"PARAMETER", "parameter"}, {"OPTIMIZER_STATE", "Optimizer_State"}},
      {{"4096", R"("4096")"}, {"12.5", R"("12.5")"}, {"[0, 1]", R"(["0", "1"])"}},
      {{"5000000000", "5e9"}, {"4096", "4096.0"}},
  };
  for (const Replacements& edit : edits) {
    EXPECT_TRUE(Holds(ReadGraph(Edited("graph", edit)), SampleGraph())) << edit.front().second;
  }
  const Replacements windows = {{"format_", "\xEF\xBB\xBF# a comment\nformat_"}, {"\n", "\r\n"}};
  EXPECT_TRUE(Holds(ReadGraph(Edited("graph", windows, ".txtpb")), SampleGraph()));
}

TEST_F(IoTest, NamesTheFileThePlaceAndTheCause) {
  struct Case {
    std::string_view from, to, place, cause;
  };
  const std::vector<Case> cases = {
      {"\"flops\"", "\"flop\"", "ops[0]", "no such field: 'flop'"},
      {"\"flops\"", R"("\u001b[2J")", "ops[0]", "no such field"},
      {"GRADIENT", "GRAD", "tensors[3]", "GRAD"},
      {"\"GRADIENT\"", "9", "tensor 3", "unknown kind"},
      {"4096", "-4096", "tensor 0 (w)", "negative"},
      {"4096", "4096.5", "tensors[0].bytes", "integer"},
      {"4096", "1e30", "tensors[0].bytes", "range"},
      {"4096", "18446744073709555712", "tensors[0].bytes", "range"},
      {"4096", "1, \"bytes\": 2", "tensors[0]", "already been set"},
      {"12.5", "0, \"timeUs\": 2", "ops[0].timeUs", "given twice"},
      {"[0, 1]", "[], \"reads\": [0, 1]", "ops[0].reads", "given twice"},
      {"4096", "null", "tensors[0].bytes", "null"},
      {"[0, 1]", "null", "ops[0].reads", "null"},
      {"[0, 1]", "[0, null]", "ops[0].reads", "null"},
      {"\"GRADIENT\"", "null", "tensors[3].kind", "null"},
      {"[0, 1]", "[0, 4294967297]", "ops[0].reads", "range"},
      {"[0, 1]", "[0, 1,]", "near 11:", "expected ']'"},
      {"[0, 1]", "[0, 9]", "op 0 (forward)", "reads tensor 9"},
      {"[0, 1]", "[0, 3]", "op 0 (forward)", "before any op writes it"},
      {"12.5", "\"NaN\"", "op 0 (forward)", "time_us is nan"},
      {"12.5", "NaN", "ops[0].time_us", "unexpected character"},
      {"12.5", "1e999", "ops[0].time_us", "number"},
      {"\"g\"", "\"\xE4\"", "line 6", "not UTF-8"},
  };
  for (const Case& flaw : cases) {
    const std::string path = Edited("graph", {{flaw.from, flaw.to}});
    EXPECT_TRUE(Refuses(ReadGraph(path).status(), {path, flaw.place, flaw.cause})) << flaw.to;
  }
  EXPECT_TRUE(Refuses(ReadGraph(Edited("graph", {{"GRADIENT", "grad"}}, ".txtpb")).status(),
                      {"edited.txtpb", "line 7", "grad"}));
  EXPECT_TRUE(Refuses(ReadPlan(Edited("plan", {{R"("type": "FREE", )", ""}})).status(),
                      {"edited.json", "event 6 has no type"}));
  EXPECT_TRUE(Refuses(ReadPlan(Edited("plan", {{R"("DISK")", "2"}})).status(),
                      {"event 1 has an unknown store"}));
  EXPECT_TRUE(Refuses(ReadGraph(Put("a.json", " \n")).status(), {"a.json", "empty"}));
  EXPECT_TRUE(Refuses(ReadGraph(Put("a.json", "{}")).status(), {"a.json", "no ops"}));
  EXPECT_TRUE(Refuses(ReadGraph(Put("a.yaml", "{}")).status(), {"a.yaml", ".json"}));
}

TEST_F(IoTest, HardwareKeepsItsRates) {
  const Hardware hardware{.flops_per_s = 312e12, .memory_bytes_per_s = 2e12};
  ASSERT_TRUE(WriteHardware(hardware, Path("a.json")).ok());
  EXPECT_TRUE(Holds(ReadHardware(Path("a.json")), hardware));
}

TEST_F(IoTest, ACardThatIsAddedToACalibratedFileGivesItsRates) {
  ASSERT_TRUE(WriteHardware({.name = "cuda:0"}, Path("a.json")).ok());
  const std::string written = Contents(Path("a.json"));
  EXPECT_EQ(written.find("flops_per_s"), std::string::npos);
  // Older releases also wrote the default peaks.
  for (const std::string peaks : {"", R"("flops_per_s": 989e12, "memory_bytes_per_s": 3.35e12,)"}) {
    Put("b.json", R"({"card": "l4",)" + peaks + written.substr(1));
    const Hardware read = ReadHardware(Path("b.json")).value();
    EXPECT_EQ(read.flops_per_s, 121e12);
    EXPECT_EQ(read.memory_bytes_per_s, 300e9);
  }
}

TEST_F(IoTest, RatesThatAreLeftOutFollowTheCard) {
  const auto with = [&](std::string_view more) {
    return ReadHardware(Edited("hardware", {{"80}", absl::StrCat("80, ", more, "}")}}));
  };
  EXPECT_EQ(with(R"("card": "T4")")->float32_flops_per_s, 8.1e12);
  EXPECT_EQ(with(R"("card": "t4", "flops_per_s": 130e12)")->float32_flops_per_s, 16.2e12);
  EXPECT_DOUBLE_EQ(with(R"("flops_per_s": 100e12)")->tf32_flops_per_s, 50e12);
  EXPECT_TRUE(Refuses(with(R"("card": "t5")").status(), {"'t5' is no preset"}));
  EXPECT_TRUE(Refuses(with(R"("int8_flops_per_s": 0)").status(), {"int8_flops_per_s is 0"}));
}

TEST_F(IoTest, KeepsWhereTimesWereMeasured) {
  Graph graph = SampleGraph();
  graph.measured_on = "NVIDIA L4";
  ASSERT_TRUE(WriteGraph(graph, Path("a.json")).ok());
  EXPECT_TRUE(Holds(ReadGraph(Path("a.json")), graph));
  graph.modelled_for = Hardware();
  EXPECT_TRUE(Refuses(WriteGraph(graph, Path("a.json")), {"both modelled_for and measured_on"}));
}

TEST_F(IoTest, RefusesWorkThatCannotBeTimed) {
  const auto with = [&](std::string_view work, std::string_view more) {
    return ReadGraph(Put("a.json", absl::StrCat(R"({"ops": [{"work": [)", work, "]}]", more, "}")))
        .status();
  };
  const std::string_view card = R"(, "modelled_for": {"card": "l4", "h2d_bytes_per_s": 1e9,
      "d2h_bytes_per_s": 1e9, "move_bytes_per_s": 1e9})";
  EXPECT_TRUE(with("{}", card).ok());
  EXPECT_TRUE(Refuses(with("{}", ""), {"modelled_for is missing"}));
  EXPECT_TRUE(Refuses(with("{}", R"(, "modelled_for": {})"), {"modelled_for", "is missing"}));
  EXPECT_TRUE(Refuses(with(R"({"kind": 99})", card), {"op 0", "unknown kind"}));
  EXPECT_TRUE(Refuses(with(R"({"k": -1})", card), {"op 0", "the k of its work is -1"}));
  EXPECT_TRUE(Refuses(with(R"({"runs": "NaN"})", card), {"the runs of its work"}));
}

TEST_F(IoTest, HardwareNeedsItsLinkButNotItsDisk) {
  const std::string link = R"({"name": "a", "h2d_bytes_per_s": 1e9, "d2h_bytes_per_s": 2e9)";
  EXPECT_TRUE(Holds(ReadHardware(Put("a.json", link + R"(, "move_bytes_per_s": 3e9})")),
                    Hardware{"a", 1e9, 2e9, 3e9, 0}));
  EXPECT_TRUE(
      Refuses(ReadHardware(Put("a.json", link + "}")).status(), {"move_bytes_per_s is missing"}));
  EXPECT_TRUE(Refuses(ReadHardware(Edited("hardware", {{"6e9,", "0,"}})).status(), {"is 0"}));
}

TEST_F(IoTest, ANewerVersionIsTheReasonEvenAfterUnknownFields) {
  const std::pair<std::string_view, std::string_view> files[] = {
      {"a.json", R"({"format_version": 3})"},
      {"a.json", R"({"ops": [{"stream": {"id": 1}}], "formatVersion": "3"})"},
      {"a.txtpb", "tensors { kind: CACHE } streams { id: 1 } format_version: 3"},
      {"a.pb", "\x38\x01\x08\x03"},
  };
  for (const auto& [name, contents] : files) {
    const std::string path = Put(name, contents);
    EXPECT_TRUE(Refuses(ReadGraph(path).status(), {path, "format version 3 is newer"}));
    EXPECT_TRUE(Refuses(ReadPlan(path).status(), {path, "format version 3 is newer"}));
    EXPECT_TRUE(Refuses(ReadHardware(path).status(), {path, "format version 3 is newer"}));
  }
}

TEST_F(IoTest, RefusesAFileOfAnotherKind) {
  for (const std::string_view extension : kEncodings) {
    EXPECT_TRUE(Refuses(ReadGraph(Sample("plan", extension)).status(), {"Graph"}));
    EXPECT_TRUE(Refuses(ReadPlan(Sample("hardware", extension)).status(), {"Plan"}));
    EXPECT_TRUE(Refuses(ReadHardware(Sample("graph", extension)).status(), {"Hardware"}));
  }
}

TEST_F(IoTest, RefusesEveryTruncation) {
  // Only tensors that no op touches can be cut off unnoticed, and no plan needs those.
  Graph graph = SampleGraph();
  graph.tensors.pop_back();
  for (const char* name : {"a.json", "a.txtpb", "a.pb", "a.pb.gz"}) {
    ASSERT_TRUE(WriteGraph(graph, Path(name)).ok());
    const std::string whole = Contents(Path(name));
    for (size_t size = 0; size + 1 < whole.size(); ++size) {
      ASSERT_TRUE(Refuses(ReadGraph(Put(name, whole.substr(0, size))).status(), {name})) << size;
    }
  }
}

TEST_F(IoTest, DamageGivesAValidGraphOrOneLine) {
  Random random(1);
  for (const std::string_view extension : kEncodings) {
    const std::string whole = Contents(Sample("graph", extension));
    for (int trial = 0; trial < 500; ++trial) {
      std::string bytes = whole;
      bytes[random.Below(bytes.size())] = static_cast<char>(random.Below(256));
      const std::string path = Put(absl::StrCat("a", extension), bytes);
      const absl::StatusOr<Graph> graph = ReadGraph(path);
      ASSERT_TRUE(graph.ok() ? ValidateGraph(*graph).ok() : Refuses(graph.status(), {path}))
          << graph.status();
    }
  }
}

TEST_F(IoTest, StopsParsingAtTheLimitOnOps) {
  std::string bytes(2 * (kMaxOps + kMiB), '\0');
  for (size_t at = 0; at < bytes.size(); at += 2) bytes[at] = '\x2a';  // An empty op.
  // A parser that reached the end would complain of this instead.
  bytes += '\xff';
  EXPECT_TRUE(Refuses(ReadGraph(Put("a.pb", bytes)).status(), {"more ops than the limit"}));
}

TEST_F(IoTest, WritesNothingThatItCouldNotRead) {
  const std::string path = Put("a.pb", "old");
  Graph graph = SampleGraph();
  graph.ops[OpIndex(1)].name = "\xff";
  EXPECT_TRUE(Refuses(WriteGraph(graph, path), {path, "ops[1].name is not UTF-8"}));
  graph.ops[OpIndex(0)].time_us = -1;
  EXPECT_TRUE(Refuses(WriteGraph(graph, path), {path, "time_us"}));
  EXPECT_TRUE(Refuses(WriteHardware({.h2d_bytes_per_s = 0}, path), {path, "h2d"}));
  EXPECT_TRUE(Refuses(WritePlan(SamplePlan(), Path("a.csv")), {"a.csv", ".json"}));
  EXPECT_EQ(Contents(path), "old");
  EXPECT_EQ(FileCount(), 1);
}

}  // namespace
}  // namespace spillway
