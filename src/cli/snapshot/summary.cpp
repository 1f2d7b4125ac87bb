#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

std::string with_peak(const Json& device, const char* now, const char* peak, const Json& event) {
  return fmt::format("{} (peak {}{})", bytes_at(device, now), bytes_at(device, peak),
                     event.is_null() ? "" : " at event " + event.dump());
}

void print_categories(const Json& device) {
  Table rows = {{"  Allocated for", "At the peak", "At the end"}};
  for (const auto& category : device["categories"].items()) {
    const char* const name = category.key().c_str();
    if (category.value() == 0 && device["peak_categories"][name] == 0) continue;
    if (rows.size() == 1 && category.key() == name_of(Category::Unknown)) return;  // It comes last.
    rows.push_back({"    " + category.key(), bytes_at(device["peak_categories"], name),
                    bytes_at(device["categories"], name)});
  }
  if (rows.size() > 1) print_table(rows);
}

void print_summary(const Json& device) {
  fmt::print("{}: {}, {}\n", title_of(device), counted(device["segments"], "segment"),
             counted(device["events"], "event"));
  Table rows = {
      {"  Reserved",
       with_peak(device, "reserved_bytes", "peak_reserved_bytes", device["peak_reserved_event"])},
      {"  Allocated", with_peak(device, "allocated_bytes", "peak_allocated_bytes",
                                device["peak_allocated_event"])},
      {"  Active", with_peak(device, "active_bytes", "peak_active_bytes", {})},
      {"  Free in cache", fmt::format("{} (largest block {})", bytes_at(device, "free_bytes"),
                                      bytes_at(device, "largest_free_block_bytes"))},
      {"  Fragmentation", fmt::format("{:.1f}% ({} free in partly used segments)",
                                      100 * device["fragmentation"].get<double>(),
                                      bytes_at(device, "stranded_bytes"))},
      {"  Rounding", bytes_at(device, "rounding_bytes")}};
  if (device["oom_events"] != 0)
    rows.push_back({"  Out of memory", fmt::format("{} failed (see `npukit snapshot oom`)",
                                                   device["oom_events"].dump())});
  print_table(rows);
  print_categories(device);
}

Result<ExitStatus> run_summary(const Source& source, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(source));
  Json devices = Json::array();
  for (const History& history : opened->histories) devices.push_back(summary_json(history));
  print_devices(devices, json, print_summary);
  return ExitStatus::Done;
}

}  // namespace

void add_summary(Command group) {
  const auto source = std::make_shared<Source>();
  reading(group, "summary", "Show each device's totals, peaks, fragmentation and categories",
          "job.pickle", *source)
      .runs(with(source, run_summary));
}

}  // namespace npukit::cli::snapshots
