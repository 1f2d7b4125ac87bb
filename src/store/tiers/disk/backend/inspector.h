// Notices files or a folder that have gone under a running tier, and gets the disk working again.
#pragma once

#include <chrono>
#include <span>

#include "store/tiers/disk/backend/catalog.h"
#include "store/tiers/disk/backend/segments.h"

namespace npukit::store::disk {

// Only the writer's thread uses it.
class Inspector {
 public:
  Inspector(Catalog& catalog, Backend& memory, Folder& folder, Segments& segments)
      : catalog_(catalog), memory_(memory), folder_(folder), segments_(segments) {}

  // Looks at the folder and at these segments. It fails if it cannot tell whether they are there.
  Status inspect(std::span<const std::uint64_t> segments);
  // Does the same once a second, for a few segments in turn.
  void inspect_if_due();
  // The catalog forgets the values that these segments no longer hold.
  void report_loss(const Segments::Shortened& segments);

 private:
  Status inspect_files(std::span<const std::uint64_t> segments);
  void leave_folder(const std::string& cause, bool delete_files);
  void reopen_folder(bool needs_space);
  void lose(const std::string& cause, const std::function<bool(const CatalogEntry&)>& is_lost);

  Catalog& catalog_;
  Backend& memory_;
  Folder& folder_;
  Segments& segments_;
  Deadline next_inspection_;
  std::uint64_t last_inspected_ = 0;
  Deadline next_warning_;
};

}  // namespace npukit::store::disk
