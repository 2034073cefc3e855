#include <memory>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "cli/commands/commands.h"
#include "memory/device.h"
#include "memory/open_device.h"
#include "offload/measure_hardware.h"
#include "proto/hardware.h"
#include "proto/io.h"
#include "report/printout.h"

namespace spillway::cli {

absl::StatusOr<Printout> Execute(const CalibrateArguments& arguments) {
  if (arguments.output_path) SPILLWAY_RETURN_IF_ERROR(CheckOutputPath(*arguments.output_path));
  SPILLWAY_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device, OpenDevice(arguments.device));
  MeasureOptions options;
  if (!arguments.swap_directory.empty())
    options.swap_file = {.directory = arguments.swap_directory};
  SPILLWAY_ASSIGN_OR_RETURN(const Hardware hardware, MeasureHardware(*device, options));

  // The keys are those of a hardware file, so that the JSON output is one.
  Printout printout;
  printout.AddText("name", "hardware", hardware.name);
  printout.AddRate("h2d_bytes_per_s", "host to device", hardware.h2d_bytes_per_s);
  printout.AddRate("d2h_bytes_per_s", "device to host", hardware.d2h_bytes_per_s);
  printout.AddRate("move_bytes_per_s", "within the device", hardware.move_bytes_per_s);
  printout.AddTime("copy_latency_us", "copy latency", hardware.copy_latency_us);
  if (!arguments.swap_directory.empty()) {
    printout.AddRate("disk_read_bytes_per_s", "disk to device", hardware.disk_read_bytes_per_s);
    printout.AddRate("disk_write_bytes_per_s", "device to disk", hardware.disk_write_bytes_per_s);
    printout.AddTime("disk_latency_us", "disk latency", hardware.disk_latency_us);
  }
  if (arguments.output_path) {
    SPILLWAY_RETURN_IF_ERROR(WriteHardware(hardware, *arguments.output_path));
  }
  return printout;
}

}  // namespace spillway::cli
