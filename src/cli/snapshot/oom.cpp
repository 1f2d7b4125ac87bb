#include "cli/snapshot/commands.h"

namespace npukit::cli::snapshots {
namespace {

struct OomArguments {
  Source source{.with_host = false};
  std::optional<std::int64_t> capacity;
  std::uint64_t request = 0;
  std::uint64_t limit = 0;
};

constexpr std::uint64_t kFailuresShownAsText = 3;

std::string_view headline(const Json& verdict) {
  if (verdict == "full") return "really full";
  if (verdict == "too_large") return "request too large";
  if (verdict == "fragmented") return "fragmented";
  return verdict == "held_elsewhere" ? "held by another stream or pool"
                                     : "used outside the allocator";
}

void print_oom(const Json& oom) {
  fmt::print("\n{}: {}\n  {}\n",
             oom["event"].is_null() ? "At the end" : "Event " + oom["event"].dump(),
             headline(oom["verdict"]), shown(oom["explanation"]));
  Table rows = {
      {"  Request",
       fmt::format("{} on stream {}", bytes_at(oom, "requested_bytes"), oom["stream"].dump())},
      {"  Made at", shown(oom["label"])},
      {"  Allocated", fmt::format("{} of {} reserved", bytes_at(oom, "allocated_bytes"),
                                  bytes_at(oom, "reserved_bytes"))},
      {"  Free in cache", fmt::format("{} (largest block {})", bytes_at(oom, "free_bytes"),
                                      bytes_at(oom, "largest_free_block_bytes"))},
      {"  Free elsewhere",
       fmt::format("{} on other streams, {} in other pools", bytes_at(oom, "other_stream_bytes"),
                   bytes_at(oom, "other_pool_bytes"))},
      {"  Free on device", bytes_at(oom, "device_free_bytes")}};
  if (oom["releasable_bytes"] != 0)
    rows.push_back({"  Wholly free", bytes_at(oom, "releasable_bytes")});
  for (const Json& holder : oom["holders"]) {
    rows.push_back({&holder == &oom["holders"].front() ? "  Held by" : "",
                    fmt::format("{:<10} {}", bytes_at(holder, "bytes"), shown(holder["label"]))});
  }
  if (!oom["setting"].is_null()) rows.push_back({"  Try", shown(oom["setting"])});
  rows.push_back({"  Advice", shown(oom["advice"])});
  print_table(rows);
}

void print_failures(const Json& device) {
  const std::size_t count = device["oom_count"];
  if (device["ooms"].empty()) {
    if (device["request_fits"] == true)
      return fmt::print("Device {}: the request would not fail\n", device["device"].dump());
    fmt::print(
        "Device {}: the trace has no oom event. If the job did fail, give the size from its error\n"
        "message with --request, to judge it against the final state.\n",
        device["device"].dump());
    return;
  }
  fmt::print("Device {}: {}", device["device"].dump(), counted(count, "recorded failure"));
  for (const auto& verdict : device["verdicts"].items())
    fmt::print(", {} {}", verdict.value().dump(), headline(verdict.key()));
  fmt::print("{}\n", count > device["ooms"].size() ? ". The last ones follow (see --limit)." : "");
  for (const Json& oom : device["ooms"]) print_oom(oom);
}

// A leak is the cause behind any verdict.
std::vector<std::string> notes_with_leak(const History& history, const OwnFrames& own) {
  std::vector<std::string> notes = notes_on(history);
  if (const std::vector<Leak> leaks = find_leaks(history); !leaks.empty()) {
    notes.insert(notes.begin(),
                 fmt::format("{} kept growing, by {}. See `npukit snapshot leaks`.",
                             own.text(leaks[0].stack), format_bytes(leaks[0].growth_bytes)));
  }
  return notes;
}

std::string why_no_verdict(const OutOfMemory& asked) {
  const std::string how =
      asked.largest_free_block >= asked.event.size || asked.releasable_bytes == 0
          ? ""
          : fmt::format(" {} is wholly free, and the allocator gives that back before it fails.",
                        format_bytes(asked.releasable_bytes));
  return fmt::format(
      "A request for {} fits in the final state, so it gets no verdict.{} Memory may have been "
      "freed between the failure and the dump.",
      format_bytes(asked.event.size), how);
}

Result<ExitStatus> run_oom(const OomArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto opened, open(arguments.source));
  const std::uint64_t limit = arguments.limit > 0 ? arguments.limit
                              : json              ? UINT64_MAX
                                                  : kFailuresShownAsText;
  Json devices = Json::array();
  for (const History& history : opened->histories) {
    std::vector<OutOfMemory> ooms = diagnose_ooms(history, opened->own, arguments.capacity);
    const std::size_t recorded = ooms.size();
    std::map<std::string, std::size_t> verdicts;
    for (const OutOfMemory& oom : ooms) ++verdicts[std::string(name_of(oom.verdict))];
    std::vector<std::string> notes = notes_with_leak(history, opened->own);
    Json request_fits;
    if (arguments.request > 0) {
      OutOfMemory asked = diagnose_request(
          history, opened->own, static_cast<std::int64_t>(arguments.request), arguments.capacity);
      request_fits = asked.fits;
      if (asked.fits) {
        notes.insert(notes.begin(), why_no_verdict(asked));
      } else {
        ooms.push_back(std::move(asked));
      }
    }
    devices.push_back(
        {{"device", history.device->device},
         {"oom_count", recorded},
         {"verdicts", verdicts},
         {"request_fits", request_fits},
         {"ooms", json_list(std::span(ooms).last(std::min<std::uint64_t>(ooms.size(), limit)),
                            opened->own)},
         {"notes", notes}});
  }
  const auto is_quiet = [](const Json& device) { return device["ooms"].empty(); };
  if (!json && !std::ranges::all_of(devices, is_quiet))
    std::erase_if(devices.get_ref<Json::array_t&>(), is_quiet);
  print_devices(devices, json, print_failures);
  return ExitStatus::Done;
}

}  // namespace

void add_oom(Command group) {
  const auto arguments = std::make_shared<OomArguments>();
  Command command = reading(group, "oom", "Say why each failed request failed, and what to try",
                            "job.pickle --capacity 64G", arguments->source);
  add_capacity_option(command, arguments->capacity);
  add_own_option(command, arguments->source);
  command
      .size("--request", arguments->request,
            "Also judge a request of this size that failed at the end, unrecorded")
      .limit(arguments->limit, "Show the last N (default: 3, or all with --json)")
      .runs(with(arguments, run_oom));
}

}  // namespace npukit::cli::snapshots
