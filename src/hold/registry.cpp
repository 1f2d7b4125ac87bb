#include "hold/registry.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/duration.h"
#include "base/environment.h"
#include "base/errors.h"
#include "base/size.h"

namespace npukit {
namespace {

using Json = nlohmann::json;
using namespace std::chrono_literals;

constexpr std::string_view kPrefix = "npukit-";
constexpr std::string_view kSuffix = ".hold";
constexpr std::size_t kIdLength = 8;
constexpr char kNoRequest = ' ';
constexpr char kReleaseRequest = 'R';
constexpr std::size_t kMaxRecordBytes = 64 * kKiB;

std::string folder() { return environment("NPUKIT_HOLD_DIR").value_or("/dev/shm"); }

std::string path_of(std::string_view id) {
  return fmt::format("{}/{}{}{}", folder(), kPrefix, id, kSuffix);
}

bool is_id(std::string_view text) {
  return text.size() == kIdLength && text.find_first_not_of("0123456789abcdef") == text.npos;
}

// Anyone may have put anything under that name, such as a pipe or a link.
Result<FileDescriptor> open_record(const std::string& path, int flags) {
  FileDescriptor file(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  if (const int error = errno; !file) return fail_errno(error, "open " + path);
  if (file.get() > STDERR_FILENO) return file;
  // With a standard stream closed, messages would be written into the record.
  return FileDescriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

struct stat status_of(const FileDescriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  return status;
}

// Only a write lock counts, and only the owner can take one.
bool is_live(const FileDescriptor& file) {
  struct flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  return S_ISREG(status_of(file).st_mode) && fcntl(file.get(), F_OFD_GETLK, &lock) == 0 &&
         lock.l_type != F_UNLCK;
}

std::string name_of_user(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(uid, &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? entry.pw_name : std::to_string(uid);
}

// The library would cast a fraction, or a number that does not fit.
template <typename Integer>
Integer count_at(const Json& object, const char* key) {
  const Json& number = object.at(key);
  if (!number.is_number_unsigned() || !std::in_range<Integer>(number.get<std::uint64_t>())) {
    throw std::out_of_range(key);
  }
  return number.get<Integer>();
}

std::optional<HoldListing> read_listing(const FileDescriptor& file) {
  // The holder may be writing, so the same text must be read twice.
  std::string previous;
  for (int attempt = 0; attempt < 10; ++attempt) {
    lseek(file.get(), 1, SEEK_SET);
    std::string text = read_all(file.get(), "a hold", kMaxRecordBytes).value_or("");
    if (text == previous) {
      if (auto listing = hold::decode_listing(text)) return listing;
      std::this_thread::sleep_for(1ms);
    }
    previous = std::move(text);
  }
  return std::nullopt;
}

}  // namespace

std::string hold::encode_listing(const HoldListing& listing) {
  Json devices = Json::array();
  for (const HoldListing::Device& device : listing.devices) {
    devices.push_back({{"device", device.device},
                       {"host_device", device.host_device},
                       {"state", device.state},
                       {"requested_bytes", device.requested_bytes},
                       {"held_bytes", device.held_bytes}});
  }
  const Json record = {{"pid", listing.pid},
                       {"started", listing.started},
                       {"runtime", listing.runtime},
                       {"label", listing.label},
                       {"devices", devices}};
  return record.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<HoldListing> hold::decode_listing(std::string_view text) try {
  const Json record = Json::parse(text);
  HoldListing listing{.pid = count_at<std::int64_t>(record, "pid"),
                      .started = count_at<std::int64_t>(record, "started"),
                      .runtime = record.at("runtime"),
                      .label = record.at("label")};
  for (const Json& device : record.at("devices")) {
    listing.devices.push_back({count_at<int>(device, "device"), device.at("host_device"),
                               device.at("state"),
                               count_at<std::uint64_t>(device, "requested_bytes"),
                               count_at<std::uint64_t>(device, "held_bytes")});
  }
  return listing;
} catch (const std::exception&) {
  return std::nullopt;
}

std::string hold::new_hold_id() {
  // It begins with a letter, so that it is never taken for a pid.
  std::random_device source;
  return fmt::format("{:x}", std::uniform_int_distribution<std::uint32_t>(0xA000'0000)(source));
}

hold::PickingLock::PickingLock(const std::stop_token& stop)
    : folder_(open(folder().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (flock(folder_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         !stop.stop_requested() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(10ms);
  }
}

// Closing would not do: a forked child may have the descriptor too.
hold::PickingLock::~PickingLock() { flock(folder_.get(), LOCK_UN); }

hold::Record::Record(const std::string& id) : path_(path_of(id)) {}

hold::Record::~Record() {
  if (!file_) return;
  unlink(path_.c_str());
  // Closing would not do: a forked child may have the descriptor too.
  struct flock lock{.l_type = F_UNLCK, .l_whence = SEEK_SET};
  fcntl(file_.get(), F_OFD_SETLK, &lock);
}

Status hold::Record::create() {
  NPUKIT_ASSIGN(FileDescriptor file, open_record(path_, O_RDWR | O_CREAT | O_EXCL));
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(file.get(), F_OFD_SETLK, &lock) != 0 || write(file.get(), &kNoRequest, 1) != 1 ||
      fchmod(file.get(), 0644) != 0) {
    const int error = errno;
    unlink(path_.c_str());
    return fail_errno(error, "write " + path_);
  }
  file_ = std::move(file);
  published_.clear();
  return {};
}

Status hold::Record::publish(const HoldListing& listing) {
  // systemd empties a user's part of /dev/shm at logout, which a hold under nohup outlives.
  if (!file_ || status_of(file_).st_nlink == 0) NPUKIT_TRY(create());
  std::string text = encode_listing(listing);
  text.resize(std::max(text.size(), published_.size()), ' ');
  if (text == published_) return {};
  lseek(file_.get(), 1, SEEK_SET);
  published_ = std::move(text);
  return write_all(file_.get(), path_, published_);
}

bool hold::Record::is_asked_to_release() const {
  char request = kNoRequest;
  return pread(file_.get(), &request, 1, 0) == 1 && request == kReleaseRequest;
}

Result<std::vector<HoldListing>> list_holds() {
  std::vector<HoldListing> holds;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder(), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kPrefix) || !name.ends_with(kSuffix)) continue;
    const std::string id =
        name.substr(kPrefix.size(), name.size() - kPrefix.size() - kSuffix.size());
    if (!is_id(id)) continue;
    const auto file = open_record(entry->path(), O_RDONLY);
    if (!file) continue;
    // The size comes first: a holder takes its lock before it writes.
    const struct stat status = status_of(*file);
    if (!is_live(*file)) {
      if (status.st_uid == geteuid() && status.st_size > 0) unlink(entry->path().c_str());
    } else if (auto listing = read_listing(*file)) {
      listing->id = id;
      listing->uid = status.st_uid;
      listing->user = name_of_user(status.st_uid);
      holds.push_back(std::move(*listing));
    }
  }
  if (error) return fail_errno(error.value(), "list the holds in " + folder());
  std::ranges::sort(holds, {},
                    [](const HoldListing& one) { return std::tie(one.started, one.id); });
  return holds;
}

Status release_hold(std::string_view id, std::chrono::milliseconds timeout) {
  const auto absent = [&] { return fail(ErrorCode::NotFound, "there is no hold '{}'", id); };
  if (!is_id(id)) return absent();
  const auto file = open_record(path_of(id), O_RDWR);
  if (!file && file.error().code == ErrorCode::PermissionDenied) {
    return fail(ErrorCode::PermissionDenied, "hold {} belongs to another user", id);
  }
  if (!file) return file.error().code == ErrorCode::NotFound ? absent() : Failure(file.error());
  if (!is_live(*file)) return absent();

  NPUKIT_TRY(write_all(file->get(), path_of(id), {&kReleaseRequest, 1}));
  const auto deadline = std::chrono::steady_clock::now() + std::min(timeout, kLongestDuration);
  while (is_live(*file)) {
    if (std::chrono::steady_clock::now() >= deadline) {
      return fail(ErrorCode::Timeout,
                  "hold {} was asked to release, but has not within {:g} s: is it stopped?", id,
                  std::chrono::duration<double>(timeout).count());
    }
    std::this_thread::sleep_for(10ms);
  }
  return {};
}

}  // namespace npukit
