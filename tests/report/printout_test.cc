#include "report/printout.h"

#include <cmath>

#include "gtest/gtest.h"

namespace spillway {
namespace {

TEST(Printout, ShowsTheSameFieldsEveryWay) {
  Printout row;
  row.AddCount("id", "id", 1234);
  row.AddText("name", "name", "a\"\\\x1b");
  Printout printout;
  printout.AddBytes("peak_bytes", "peak", 1536, "at op 3");
  printout.AddTime("step_us", "step time", 0.1);
  printout.AddFraction("gap", "", INFINITY);
  printout.AddList("rows", "rows", {row});

  EXPECT_EQ(printout.Table(),
            "peak       1.50 KiB  at op 3\n"
            "step time  0.1 us\n"
            "\n"
            "rows\n"
            "  id    name\n"
            "  1234  a\"\\\\x1b\n");
  EXPECT_EQ(printout.Json(), R"({
  "peak_bytes": 1536,
  "step_us": 0.1,
  "gap": null,
  "rows": [
    {
      "id": 1234,
      "name": "a\"\\\u001b"
    }
  ]
}
)");
  EXPECT_EQ(printout.Csv(), "id,name\n1234,\"a\"\"\\\\x1b\"\n");
}

}  // namespace
}  // namespace spillway
