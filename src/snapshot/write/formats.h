// The files that a snapshot can be turned into. The caller commits the output.
#pragma once

#include "base/output_file.h"
#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {

// The devices to write, all of one file.
struct Subject {
  const Snapshot& file;
  std::span<const History> histories;
  const OwnFrames& own;
  OnProgress on_progress;

  // Calls visit(event, totals after it) for each event of the device, in order.
  template <typename Visit>
  void for_each_event(const History& history, Visit visit) const {
    Totals totals = history.at_start;
    for (const TraceEntry& event : history.device->trace_entries) {
      history.apply(event.idx, 1, totals);
      visit(event, totals);
      if (on_progress && event.idx % 4096 == 0) {
        on_progress(static_cast<std::size_t>(event.idx), static_cast<std::size_t>(history.end()));
      }
    }
  }
};

// Unless `inline_stacks`, a trace_entry table that would repeat too much stack text is a view.
Status write_sqlite(OutputFile& output, const Subject& subject, bool inline_stacks);

void write_events_csv(OutputFile& output, const Subject& subject, bool inline_stacks);
void write_blocks_csv(OutputFile& output, const Subject& subject, bool inline_stacks);
void write_perfetto(OutputFile& output, const Subject& subject);
void write_folded(OutputFile& output, const DeviceSnapshot& state, const OwnFrames& own,
                  std::string_view root);

// A snapshot of `state` with the events from `first` up to `last` of `history`.
enum class Encoding { Pickle, Json };
void write_slice(OutputFile& output, Encoding encoding, const History& history,
                 const DeviceSnapshot& state, EventIndex first, EventIndex last);

void write_report(OutputFile& output, const Subject& subject, std::string_view title,
                  std::optional<std::int64_t> capacity);

}  // namespace npukit::snapshot
