#include "store/tiers/pool/memory/attachment.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/errors.h"
#include "base/random.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/memory/migration.h"

namespace npukit::store {
namespace {

constexpr std::uint32_t kGenerations = (1U << 21) - 1;
// Past this, a closing client leaves the removal of its pool to the next process.
constexpr std::chrono::milliseconds kLeaveTimeout{2000};

constexpr std::string_view kPrivatePrefix = "private.";

void remove_segments(std::uint64_t pool_id) {
  for (const SegmentInfo& segment : list_segments()) {
    if (!segment.belongs_to(pool_id)) continue;
    remove_segment(segment.id);
    crash_point("remove: segment removed");
  }
}

std::uint64_t ipc_namespace() {
  struct stat status{};
  return stat("/proc/self/ns/ipc", &status) == 0 ? status.st_ino : 0;
}

ClientId next_client_in(std::uint32_t slot, IndexHeader& header) {
  const std::uint32_t generation = header.client_generations[slot].load() % kGenerations + 1;
  header.client_generations[slot].store(generation);
  return generation * kMaxClients + slot;
}

// Removes what a pool of this name left behind when its file was deleted by hand.
void remove_orphans(const std::string& name) {
  for (const SegmentInfo& segment : list_segments()) {
    if (segment.label && segment.label->pool_name() == name &&
        segment.label->directory_device == PoolFile::directory_device() && segment.is_unused()) {
      remove_segment(segment.id);
    }
  }
}

Result<std::unique_ptr<Attachment>> enter(PoolFile file, const PoolRecord& record, Segment index) {
  NPUKIT_ASSIGN(const std::uint32_t slot, file.free_slot());
  // The generation goes first, or the slot's last client would seem alive again for a moment.
  const ClientId client =
      next_client_in(slot, *reinterpret_cast<IndexHeader*>(index.memory().data()));
  NPUKIT_TRY(file.take_slot(slot));
  crash_point("attach: slot claimed");
  return std::make_unique<Attachment>(std::move(file), record, std::move(index), client);
}

Result<std::unique_ptr<Attachment>> create(const AttachOptions& options) {
  PoolRecord record{.pool_id = random_id(),
                    .ipc_namespace = ipc_namespace(),
                    .max_objects = options.max_objects,
                    .fixed_size = options.fixed_size};
  NPUKIT_ASSIGN(PoolFile file, PoolFile::create_locked(options.name, record));
  crash_point("create: file linked");
  remove_orphans(options.name);
  auto index = Segment::create(label_for(options.name, record.pool_id, SegmentLabel::kIndex),
                               IndexLayout(record.max_objects).total_bytes);
  if (!index) {
    remove_pool(file, record);
    return Failure(index.error());
  }
  reinterpret_cast<IndexHeader*>(index->memory().data())->max_objects = record.max_objects;
  record.index_segment = index->id();
  return enter(std::move(file), record, std::move(*index));
}

}  // namespace

SegmentLabel label_for(const std::string& name, std::uint64_t pool_id, std::uint32_t arena) {
  SegmentLabel label{
      .pool_id = pool_id, .directory_device = PoolFile::directory_device(), .arena = arena};
  name.copy(label.name.data(), label.name.size());
  return label;
}

Failure pool_destroyed(const std::string& name) {
  return fail(ErrorCode::Closed, "pool '{}' has been destroyed", name);
}

bool is_stale(const PoolRecord& record, std::uint32_t clients) {
  return record.phase != PoolPhase::Ready || (record.kept == 0 && clients == 0);
}

Result<Segment> attach_index(const PoolFile& file, const PoolRecord& record) {
  auto index = Segment::attach(record.index_segment, record.pool_id, SegmentLabel::kIndex,
                               index_bytes(record));
  if (index || index.error().code != ErrorCode::NotFound) return index;
  if (record.ipc_namespace != ipc_namespace()) {
    return fail(ErrorCode::Incompatible,
                "pool '{0}' is in another IPC namespace: containers that share a pool must share "
                "IPC too (--ipc=host). If its namespace has ended, run `npukit store destroy "
                "--pool {0} --force`",
                file.name());
  }
  return fail(ErrorCode::Corrupt,
              "pool '{0}' is damaged: its index segment has been removed. Run `npukit store "
              "destroy --pool {0} --force`",
              file.name());
}

void remove_pool(const PoolFile& file, PoolRecord record) {
  record.phase = PoolPhase::Removing;
  (void)file.write(record);  // Without it, only a kill just now would do harm.
  crash_point("remove: announced");
  if (const auto index = attach_index(file, record)) {
    reinterpret_cast<IndexHeader*>(index->memory().data())->destroyed.store(1);
  }
  remove_segments(record.pool_id);
  unlink(agent_socket_path(record.pool_id).c_str());  // A killed agent leaves it.
  file.unlink();
}

std::string new_private_name() {
  for (const std::string& name : PoolFile::names()) {
    if (!name.starts_with(kPrivatePrefix)) continue;
    const auto file = PoolFile::open_locked(name, {});
    const auto record = file.and_then(&PoolFile::read);
    if (record && record->ipc_namespace == ipc_namespace() &&
        is_stale(*record, file->other_clients())) {
      remove_pool(*file, *record);
    }
  }
  return fmt::format("{}{:016x}", kPrivatePrefix, random_id());
}

Result<std::unique_ptr<Attachment>> Attachment::open(const AttachOptions& options) {
  using Mode = AttachOptions::Mode;
  for (;;) {
    auto file = PoolFile::open_locked(options.name, kLifeCycleTimeout);
    if (!file) {
      if (file.error().code != ErrorCode::NotFound || options.mode == Mode::Join) {
        return Failure(file.error());
      }
      auto created = create(options);
      if (created || created.error().code != ErrorCode::AlreadyExists) return created;
      continue;
    }
    crash_point("attach: file locked");
    NPUKIT_ASSIGN(const PoolRecord record, file->read());
    if (is_stale(record, file->other_clients())) {
      remove_pool(*file, record);
      continue;
    }
    if (options.mode == Mode::Create) {
      return fail(ErrorCode::AlreadyExists, "pool '{}' exists already", options.name);
    }
    NPUKIT_ASSIGN(const PoolRecord current, migrate_pool(*file, record));
    NPUKIT_ASSIGN(Segment index, attach_index(*file, current));
    return enter(std::move(*file), current, std::move(index));
  }
}

Attachment::Attachment(PoolFile file, const PoolRecord& record, Segment index_segment,
                       ClientId client)
    : file_(std::move(file)),
      record_(record),
      index_segment_(std::move(index_segment)),
      index_(index_segment_.memory().data()),
      client_(client) {}

Attachment::~Attachment() {
  const Status locked = file_.lock(kLeaveTimeout);
  file_.release_slot(client_ % kMaxClients);
  crash_point("detach: slot released");
  if (!locked) {
    // With its file deleted by hand, nobody can join the pool any more.
    if (locked.error().code == ErrorCode::NotFound && file_.other_clients() == 0) {
      remove_segments(record_.pool_id);
    }
    return;
  }
  const auto record = file_.read();
  if (record && is_stale(*record, file_.other_clients())) remove_pool(file_, *record);
}

Status Attachment::admit_others() {
  if (created_pool()) {
    record_.phase = PoolPhase::Ready;
    NPUKIT_TRY(file_.write(record_));
  }
  crash_point("attach: done");
  file_.unlock();
  return {};
}

Status Attachment::keep() {
  return with_file_locked([this]() -> Status {
    NPUKIT_ASSIGN(PoolRecord record, file_.read());
    record.kept = 1;
    return file_.write(record);
  });
}

void Attachment::hide() {
  is_hidden_ = true;
  remove_segments(record_.pool_id);
  file_.unlink();
}

SegmentLabel Attachment::arena_label(std::uint32_t arena) const {
  return label_for(name(), record_.pool_id, arena);
}

bool Attachment::is_alive(ClientId client) const {
  const std::uint32_t slot = client % kMaxClients;
  const auto is_current = [&] {
    return index_.header.client_generations[slot].load() == client / kMaxClients;
  };
  // Ask again after the probe: the lock that it saw may be a successor's.
  return client == client_ ||
         (client != 0 && is_current() && file_.slot_is_taken(slot) && is_current());
}

}  // namespace npukit::store
