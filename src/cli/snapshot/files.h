// The snapshot that a command reads, and the file that it writes.
#pragma once

#include <set>

#include "base/errors.h"
#include "base/output_file.h"
#include "snapshot/findings.h"

namespace npukit::cli::snapshots {

using namespace npukit::snapshot;

struct Source {
  [[nodiscard]] bool wants(int device) const {
    return devices.empty() ? device != kHost || with_host : devices.contains(device);
  }
  // What outputs are named after.
  [[nodiscard]] std::string name() const { return path == "-" ? "snapshot" : path; }

  std::string path;
  std::set<int> devices;  // Empty for all.
  std::string own_path;
  std::string encoding;
  std::uint64_t max_unpacked = kDefaultMaxUnpacked;
  bool with_host = true;  // Whether the command covers pinned host memory.
};

// A file with the history of each chosen device, and then that of the host.
struct Opened {
  explicit Opened(Snapshot loaded, const Source& source);
  Opened(const Opened&) = delete;
  Opened& operator=(const Opened&) = delete;

  Snapshot file;
  OwnFrames own;
  std::vector<History> histories;
};

Result<std::unique_ptr<Opened>> open(const Source& source);

// A Progress that goes with the last copy.
OnProgress showing(std::string label);

// --force never lets an output take the place of the snapshot itself.
Status check_output(const Source& source, const std::string& output, bool replace);

struct Target {
  std::string path;
  std::string_view format;
  bool replace = false;
};

// Opens the snapshot, has `write` fill the target, and says so.
Status convert(const Source& source, const Target& target, bool json,
               const std::function<Status(const Opened&, OutputFile&)>& write);

}  // namespace npukit::cli::snapshots
