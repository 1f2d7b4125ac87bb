#include "disk/fixture.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/file.h"
#include "store/core/pieces.h"

namespace npukit::store {

std::string make_value(std::uint64_t seed, std::size_t size) {
  std::string bytes(size, static_cast<char>(seed * 31 + 1));
  for (std::size_t at = 0; at < size; at += 509) {
    const std::uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15 + at;
    std::memcpy(&bytes[at], &word, std::min(sizeof(word), size - at));
  }
  return bytes;
}

std::string bytes_of(const Held& held) {
  std::string bytes(held.size, '\0');
  gather(bytes.data(), held.pieces);
  return bytes;
}

std::string contents_of(const std::string& path) { return test::must(read_file(path)); }

// Not O_TRUNC, after which ext4 syncs on closing.
void write_file(const std::string& path, std::string_view content) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT, 0600));
  test::must(write_all(file.get(), path, content));
  std::filesystem::resize_file(path, content.size());
}

struct Memory::Value {
  std::string key;
  std::uint64_t size = 0;
  std::uint64_t serial = 0;
  WallTime put_at = 0;
  std::shared_ptr<char> storage;
  std::shared_ptr<void> space;  // While it lives, the value counts against the limit.
  std::vector<Piece> pieces;
};

std::shared_ptr<Memory::Value> Memory::allocate(std::string_view key, std::uint64_t size) {
  while (used_ + size > limit) {
    auto oldest = values_.end();
    for (auto it = values_.begin(); it != values_.end(); ++it) {
      if (it->second.use_count() > 1) continue;
      if (oldest == values_.end() || it->second->serial < oldest->second->serial) oldest = it;
    }
    if (oldest == values_.end() || size > limit) return nullptr;
    values_.erase(oldest);
  }
  used_ += size;
  auto value = std::make_shared<Value>(Value{std::string(key), size});
  char* data = static_cast<char*>(std::aligned_alloc(4096, round_up(size + 8, 4096)));
  value->storage = {data, std::free};
  value->space = {nullptr, [this, size](void*) { used_ -= size; }};
  value->pieces = {{data, size}};
  if (!aligned) value->pieces = {{data + 1, size / 3}, {data + 4 + size / 3, size - size / 3}};
  return value;
}

void Memory::publish(const std::shared_ptr<Value>& value) {
  value->serial = ++last_serial_;
  if (value->put_at == 0) value->put_at = clock.tick();
  values_[value->key] = value;
  if (feed) feed(value->key, {value->size, value->serial, TierKind::Memory, value->put_at});
}

bool Memory::put(const std::string& key, std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  const auto value = allocate(key, bytes.size());
  if (!value) return false;
  scatter(value->pieces, std::span(bytes).data());
  publish(value);
  return true;
}

bool Memory::has(std::string_view key) { return describe({&key, 1})[0].has_value(); }

std::vector<std::optional<CopyInfo>> Memory::describe(Keys keys) {
  if (before_describe) before_describe();
  const std::scoped_lock lock(mutex_);
  std::vector<std::optional<CopyInfo>> infos(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const auto found = values_.find(keys[i]);
    if (found != values_.end())
      infos[i] = CopyInfo{found->second->size, found->second->serial, TierKind::Memory,
                          found->second->put_at};
  }
  return infos;
}

std::vector<std::optional<Held>> Memory::hold(Keys keys, Purpose purpose) {
  std::vector<std::optional<Held>> held(keys.size());
  std::unique_lock lock(mutex_);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const auto found = values_.find(keys[i]);
    if (found == values_.end()) continue;
    const Value& value = *found->second;
    held[i] = Held{found->second, {}, value.size, value.serial, value.put_at};
    if (purpose != Purpose::Read) {
      ++internal_pins;
      held[i]->pin = {value.storage.get(),
                      [this, kept = value.storage](void*) { --internal_pins; }};
    }
    if (purpose == Purpose::Stage && before_staging) before_staging(*held[i], value.pieces);
    for (const Piece& piece : value.pieces) held[i]->pieces.push_back({piece.data, piece.size});
  }
  lock.unlock();
  if (purpose != Purpose::Read && after_internal_hold) after_internal_hold();
  return held;
}

std::vector<Result<Incoming>> Memory::reserve(Keys keys, std::span<const std::uint64_t> sizes) {
  std::vector<Result<Incoming>> incoming;
  std::unique_lock lock(mutex_);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (values_.contains(keys[i])) {
      incoming.emplace_back(fail(ErrorCode::AlreadyExists, "it is there"));
    } else if (const auto value = allocate(keys[i], sizes[i])) {
      ++reservations;
      incoming.emplace_back(Incoming{value, value->pieces});
    } else {
      incoming.emplace_back(fail(ErrorCode::NoSpace, "memory is full"));
    }
  }
  lock.unlock();
  if (after_reserve) after_reserve();
  return incoming;
}

std::vector<Status> Memory::commit(std::span<const Incoming> values) {
  const std::scoped_lock lock(mutex_);
  std::vector<Status> statuses(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto value = std::static_pointer_cast<Value>(values[i].reservation);
    if (values_.contains(value->key)) {
      statuses[i] = fail(ErrorCode::AlreadyExists, "it is there");
    } else {
      value->put_at = values[i].put_at;
      publish(value);
    }
  }
  return statuses;
}

std::vector<Status> Memory::remove(Removals removals, RemovalScope /*scope*/) {
  const std::scoped_lock lock(mutex_);
  std::vector<Status> statuses;
  for (const Removal& removal : removals) {
    const auto count = std::erase_if(values_, [&](const auto& entry) {
      const bool is_meant = removal.of == Removal::Of::Key
                                ? Digest::of(entry.first) == removal.target
                                : removal.of == Removal::Of::Everything ||
                                      FullKey::parse(entry.first).space == removal.target.low;
      return is_meant && entry.second->put_at <= removal.time;
    });
    statuses.push_back(count == 0 && removal.of == Removal::Of::Key ? no_such_key() : Status());
  }
  return statuses;
}

DiskTest::DiskTest(const std::string& parent) : root(parent + "disk-test-XXXXXX") {
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  options.folder = root + "/disk";
  options.bytes = 64 * kMiB;
  options.changed = [this](const Digest& digest, const std::optional<CopyInfo>& copy) {
    const std::scoped_lock lock(announced_mutex_);
    if (copy) {
      announced_[digest.low] = copy->size;
    } else {
      EXPECT_EQ(announced_.erase(digest.low), 1U);
    }
  };
  memory.limit = 8 * kMiB;
  memory.feed = [this](const std::string& name, const CopyInfo& copy) { tier->stored(name, copy); };
  options.now = [this] { return memory.clock.now.load(); };
}

DiskTest::~DiskTest() {
  tier.reset();
  std::filesystem::remove_all(root);
}

void DiskTest::open() {
  announced_.clear();
  auto opened = DiskBackend::open(options, memory);
  // QEMU cannot map an empty file while it feigns larger pages.
  if (!opened && test::is_emulated() && opened.error().message.starts_with("cannot lock folder")) {
    std::filesystem::resize_file(options.folder + "/npukit.lock", 1);
    opened = DiskBackend::open(options, memory);
  }
  tier = test::must(std::move(opened));
}

void DiskTest::reopen() {
  tier.reset();
  drop_memory();
  open();
}

void DiskTest::settle() {
  ASSERT_TRUE(test::eventually([&] { return tier->stats().queued == 0; }));
}

void DiskTest::put_settled(int first, int end, std::size_t size) {
  for (int i = first; i < end; ++i) {
    ASSERT_TRUE(memory.put(key(i), make_value(i, size)));
    if ((i - first + 1) % std::max<std::size_t>(memory.limit / 2 / (size + 1), 1) == 0) settle();
  }
  settle();
}

int DiskTest::count_readable(int first, int end, std::size_t size) {
  int count = 0;
  for (int i = first; i < end; ++i) {
    const auto bytes = get(key(i));
    EXPECT_TRUE(!bytes || *bytes == make_value(i, size)) << "wrong bytes under " << key(i);
    count += bytes ? 1 : 0;
  }
  return count;
}

std::optional<std::string> DiskTest::get(std::string_view name) {
  const auto held = tier->hold({&name, 1}, Purpose::Read);
  return held[0] ? std::optional(bytes_of(*held[0])) : std::nullopt;
}

std::optional<CopyInfo> DiskTest::describe(std::string_view name) {
  return tier->describe({&name, 1})[0];
}

Status DiskTest::act(Action action, std::string_view name) {
  return action == Action::Remove ? remove(name) : tier->act(action, {&name, 1}).at(0);
}

Status DiskTest::remove(std::string_view name, Removal::Of what) {
  const Digest target =
      what == Removal::Of::Key ? Digest::of(name) : Digest{FullKey::parse(name).space};
  return tier->remove({{Removal{what, target, memory.clock.tick()}}}, RemovalScope::ThisHost).at(0);
}

std::vector<std::string> DiskTest::files(std::string_view suffix) const {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(options.folder)) {
    if (entry.path().native().ends_with(suffix)) paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::uint64_t DiskTest::folder_bytes() const {
  std::uint64_t bytes = 0;
  for (const std::string& path : files()) {
    std::error_code gone;
    const std::uint64_t size = std::filesystem::file_size(path, gone);
    if (!gone && !path.ends_with(".lock")) bytes += round_up(size, 4096);
  }
  return bytes;
}

std::size_t DiskTest::announced() {
  const std::scoped_lock lock(announced_mutex_);
  return announced_.size();
}

}  // namespace npukit::store
