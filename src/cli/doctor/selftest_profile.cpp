#include <algorithm>
#include <filesystem>

#include "base/environment.h"
#include "base/errors.h"
#include "base/size.h"
#include "cli/doctor/checks.h"
#include "cli/streams.h"
#include "device/buffer.h"
#include "npukit/profile.h"

namespace npukit::cli::doctor {
namespace {

namespace fs = std::filesystem;

Status record_a_copy(device::Runtime& runtime, int device, const fs::path& folder) {
  NPUKIT_ASSIGN(const auto there, device::Buffer::on_device(runtime, device, kMiB));
  NPUKIT_ASSIGN(const auto here, device::Buffer::pinned(runtime, device, kMiB));
  NPUKIT_ASSIGN(
      auto session,
      profile::Session::open({.path = folder, .devices = {static_cast<std::uint32_t>(device)}}));
  return runtime.with_device(device, [&](device::Context& context) -> Status {
    NPUKIT_TRY(session.step());
    auto range = session.range("npukit doctor");
    if (!range && range.error().code != ErrorCode::Unsupported) return Failure(range.error());
    const device::Copy copy{there.data(), here.data(), kMiB};
    const auto copied = context.copy(device::CopyKind::HostToDevice, {&copy, 1});
    if (!copied) return Failure(copied.error().error);
    range = nullptr;
    return session.stop();
  });
}

std::ptrdiff_t count_tables(const fs::path& folder) {
  return std::ranges::count_if(fs::recursive_directory_iterator(folder),
                               [](const fs::path& file) { return file.extension() == ".csv"; });
}

}  // namespace

Finding test_profiling(device::Runtime& runtime, int device,
                       std::chrono::milliseconds export_timeout) {
  Finding finding{"selftest.profile", "", {{"device", device}}};
  if (runtime.name() != "ascend") {
    finding.flag(Verdict::Skipped, "profiles are recorded only on Ascend", "");
    return finding;
  }
  const auto scratch = make_scratch_folder("npukit-doctor-");
  if (!scratch) {
    finding.flag(Verdict::Problem, scratch.error().message, "Set TMPDIR to a writable folder.");
    return finding;
  }
  const fs::path folder = *scratch / "profile";
  if (const Status recorded = record_a_copy(runtime, device, folder); !recorded) {
    if (environment("ASCEND_RT_VISIBLE_DEVICES")) {
      finding.flag(
          Verdict::Warning, recorded.error().message,
          "CANN cannot profile with ASCEND_RT_VISIBLE_DEVICES set: unset it, and use --devices.");
    } else {
      finding.flag(
          Verdict::Problem, recorded.error().message,
          fmt::format("See that the whole CANN toolkit is installed, and that nothing else is "
                      "profiling this device. {}",
                      kReportIt));
    }
  } else if (const Status exported = profile::export_profile(folder, export_timeout); !exported) {
    finding.flag(Verdict::Problem, exported.error().message,
                 "Source CANN's set_env.sh, and see that its msprof runs: it needs Python 3.");
    return finding;  // The message says that the raw data is kept.
  } else {
    finding.summary = "recorded and exported";
    finding.details["csv_files"] = count_tables(folder);
  }
  std::error_code ignored;
  fs::remove_all(*scratch, ignored);
  return finding;
}

}  // namespace npukit::cli::doctor
