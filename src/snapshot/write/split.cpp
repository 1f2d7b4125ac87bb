#include "snapshot/write/split.h"

#include <algorithm>

#include "base/errors.h"

namespace npukit::snapshot {

std::vector<Slice> plan_slices(std::span<const History> histories, const std::filesystem::path& top,
                               const SplitOptions& options) {
  std::vector<Slice> slices;
  for (const History& history : histories) {
    const auto events = static_cast<std::uint64_t>(history.end());
    if (events == 0) continue;
    const std::filesystem::path folder =
        histories.size() > 1 ? top / fmt::format("device_{}", history.device->device) : top;
    const std::uint64_t count =
        std::min(events, std::max(options.slices, (events - 1) / options.max_entries + 1));
    for (std::uint64_t n = 0; n < count; ++n) {
      const auto first = static_cast<EventIndex>(events * n / count);
      const auto end = static_cast<EventIndex>(events * (n + 1) / count);
      slices.push_back({&history, first, end,
                        folder / fmt::format("slice_{}_entry_{}_{}.{}", n, first, end - 1,
                                             options.encoding == Encoding::Json ? "json" : "pkl")});
    }
  }
  return slices;
}

Status write_slices(const std::vector<Slice>& slices, const SplitOptions& options,
                    const OnProgress& on_progress) {
  std::vector<std::unique_ptr<OutputFile>> outputs;
  std::optional<Replay> replay;
  for (auto slice = slices.rbegin(); slice != slices.rend(); ++slice) {
    std::error_code error;
    std::filesystem::create_directories(slice->path.parent_path(), error);
    if (error) return fail_errno(error.value(), "create " + slice->path.parent_path().string());
    if (slice->end == slice->history->end()) replay.emplace(*slice->history);
    replay->rewind(slice->end);
    NPUKIT_ASSIGN(auto output, OutputFile::create(slice->path, options.replace));
    write_slice(*output, options.encoding, *slice->history, replay->state(), slice->first,
                slice->end);
    NPUKIT_TRY(output->finish());
    outputs.push_back(std::move(output));
    on_progress(outputs.size(), slices.size());
  }
  for (const auto& output : outputs) NPUKIT_TRY(output->commit());
  return {};
}

}  // namespace npukit::snapshot
