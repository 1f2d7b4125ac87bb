#include "cli/snapshot/files.h"

#include <filesystem>

#include "base/size.h"
#include "cli/output.h"
#include "cli/streams.h"
#include "cli/terminal.h"
#include "snapshot/selection.h"

namespace npukit::cli::snapshots {
namespace {

std::string path_to_read(const Source& source) {
  return source.path == "-" ? "/dev/stdin" : source.path;
}

}  // namespace

Opened::Opened(Snapshot loaded, const Source& source)
    : file(std::move(loaded)), own(file.tables.stacks, source.own_path) {
  Progress progress("Replaying");
  for (const DeviceSnapshot& device : file.devices) {
    if (source.wants(device.device)) histories.emplace_back(file, device);
    progress.update(histories.size(), file.devices.size());
  }
  if (file.host && source.wants(kHost)) histories.emplace_back(file, *file.host);
}

Result<std::unique_ptr<Opened>> open(const Source& source) {
  NPUKIT_ASSIGN(Snapshot file, load(path_to_read(source), showing("Reading"), source.max_unpacked,
                                    source.encoding));
  for (const int wanted : source.devices) {
    if (file.find_device(wanted) != nullptr) continue;
    std::string present;
    for (const DeviceSnapshot& device : file.devices)
      present += fmt::format("{}{}", present.empty() ? "" : ", ", device.device);
    if (file.host) present += present.empty() ? "host" : ", host";
    return fail(ErrorCode::NotFound, "{} has nothing for {} (it has: {})", source.name(),
                name_of_device(wanted), present.empty() ? "none" : present);
  }
  return std::make_unique<Opened>(std::move(file), source);
}

OnProgress showing(std::string label) {
  return std::bind_front(&Progress::update, std::make_shared<Progress>(std::move(label)));
}

Status check_output(const Source& source, const std::string& output, bool replace) {
  std::error_code missing;
  if (std::filesystem::equivalent(path_to_read(source), output, missing)) {
    return fail(ErrorCode::InvalidArgument, "{} is the snapshot itself: choose another output",
                output);
  }
  return OutputFile::check_target(output, replace);
}

Status convert(const Source& source, const Target& target, bool json,
               const std::function<Status(const Opened&, OutputFile&)>& write) {
  std::uint64_t bytes = 0;
  const auto make = [&](const std::string& path) -> Status {
    NPUKIT_TRY(check_output(source, path, target.replace));
    NPUKIT_ASSIGN(const auto opened, open(source));
    NPUKIT_ASSIGN(const auto output, OutputFile::create(path, target.replace));
    NPUKIT_TRY(write(*opened, *output));
    NPUKIT_TRY(output->commit());
    bytes = std::filesystem::file_size(path);
    return {};
  };
  NPUKIT_TRY(write_output(target.path, make));
  if (is_stdout(target.path)) return {};
  json ? print_json({{"path", target.path}, {"format", target.format}, {"bytes", bytes}})
       : fmt::print("Wrote {} ({})\n", printable(target.path), format_size(bytes));
  return {};
}

}  // namespace npukit::cli::snapshots
