#include "planner/pack/pack.h"

#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "analysis/pack/pack_file.h"
#include "analysis/size.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "report/printout.h"

namespace spillway::cli {

absl::StatusOr<Printout> Execute(const PackArguments& arguments) {
  PackOptions options{.effort = arguments.effort};
  if (arguments.capacity) {
    SPILLWAY_ASSIGN_OR_RETURN(
        options.capacity,
        ForOption(Option::kCapacity, ParseSize(*arguments.capacity, std::nullopt)));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const PackSummary summary,
                            PackFile(arguments.input_path, arguments.output_path, options));

  Printout printout;
  printout.AddCount("buffers", "buffers", summary.buffers);
  printout.AddBytes("height_bytes", "height", summary.height,
                    absl::StrCat(summary.height, " bytes"));
  printout.AddBytes("largest_live_sum_bytes", "largest live sum", summary.largest_live_sum,
                    "no packing is lower");
  printout.AddFraction("gap", "gap",
                       Ratio(summary.height - summary.largest_live_sum, summary.largest_live_sum));
  printout.AddText("output", "written to", arguments.output_path);
  return printout;
}

}  // namespace spillway::cli
