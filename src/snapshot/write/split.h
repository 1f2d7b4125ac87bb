// Cuts histories into slices, each a snapshot file of its own.
#pragma once

#include <filesystem>

#include "snapshot/write/formats.h"

namespace npukit::snapshot {

struct SplitOptions {
  std::uint64_t slices = 4;            // At least, if there are as many events.
  std::uint64_t max_entries = 15'000;  // In each.
  Encoding encoding = Encoding::Pickle;
  bool replace = false;
};

struct Slice {
  const History* history;
  EventIndex first;
  EventIndex end;
  std::filesystem::path path;
};

// With several histories, each gets a folder of its own in `top`.
std::vector<Slice> plan_slices(std::span<const History> histories, const std::filesystem::path& top,
                               const SplitOptions& options);

// The slices of other splits that lie in the same folders as `slices`.
std::vector<std::filesystem::path> other_slices(const std::vector<Slice>& slices);

// `slices` are as planned. None gets its name until all are written.
Status write_slices(const std::vector<Slice>& slices, const SplitOptions& options,
                    const OnProgress& on_progress);

}  // namespace npukit::snapshot
