#include "snapshot/write/split.h"

#include <algorithm>
#include <set>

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

std::vector<std::filesystem::path> other_slices(const std::vector<Slice>& slices) {
  std::set<std::filesystem::path> ours;
  std::set<std::filesystem::path> folders;
  for (const Slice& slice : slices) {
    ours.insert(slice.path);
    folders.insert(slice.path.parent_path());
  }
  std::vector<std::filesystem::path> others;
  for (const std::filesystem::path& folder : folders) {
    std::error_code error;
    for (std::filesystem::directory_iterator file(folder, error), end; file != end;
         file.increment(error)) {
      const std::string name = file->path().filename();
      const bool is_slice = name.starts_with("slice_") && name.find("_entry_") != std::string::npos;
      if (is_slice && !ours.contains(file->path())) others.push_back(file->path());
    }
  }
  std::ranges::sort(others);
  return others;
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
