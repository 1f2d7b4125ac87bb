#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/parent_only.h"
#include "npukit/error.h"
#include "store/tiers/pool/index/layout.h"

namespace npukit::store {

enum class PoolPhase : std::uint32_t { Creating, Ready, Removing };

// This is the whole content of the file. Every format version starts with the same three fields.
struct PoolRecord {
  static constexpr std::array<char, 8> kMagic = {'N', 'P', 'U', 'K', 'P', 'O', 'O', 'L'};

  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kFormatVersion;
  PoolPhase phase = PoolPhase::Creating;
  std::uint64_t pool_id = 0;  // It is random.
  std::uint64_t ipc_namespace = 0;
  std::uint64_t max_objects = 0;
  std::int32_t index_segment = -1;
  std::uint8_t kept = 0;
  std::uint8_t fixed_size = 0;
  std::uint8_t has_old_index = 0;  // A migration has yet to remove it.
  std::array<std::uint8_t, 9> unused{};
  std::uint64_t checksum = 0;
};
static_assert(sizeof(PoolRecord) == 64);

// This is an open pool file. Its locks are OFD locks on a descriptor that is never mapped, and is
// closed on exec and in a forked child. So they end exactly when the process does, in any pid
// namespace.
class PoolFile {
 public:
  // Opens the file and takes its life-cycle lock, which guards creating, attaching and removing. A
  // missing file is NotFound.
  static Result<PoolFile> open_locked(const std::string& name, std::chrono::milliseconds timeout);
  static Result<PoolFile> open(const std::string& name);
  // The file appears whole and locked, or not at all. It is AlreadyExists if another process won.
  static Result<PoolFile> create_locked(const std::string& name, const PoolRecord& record);
  static std::vector<std::string> names();
  // Returns the file system that holds pool files.
  static std::uint64_t directory_device();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string path() const;

  // Fails with NotFound if the pool was removed in the meantime.
  [[nodiscard]] Status lock(std::chrono::milliseconds timeout) const;
  void unlock() const;

  [[nodiscard]] Result<PoolRecord> read() const;
  [[nodiscard]] Status write(PoolRecord record) const;
  void unlink() const;

  // These two need the life-cycle lock. A slot is held until release_slot, or this object ends.
  [[nodiscard]] Result<std::uint32_t> free_slot() const;
  [[nodiscard]] Status take_slot(std::uint32_t slot) const;
  void release_slot(std::uint32_t slot) const;
  // These two do not see this object's own slot.
  [[nodiscard]] bool slot_is_taken(std::uint32_t slot) const;
  [[nodiscard]] std::uint32_t other_clients() const;

 private:
  PoolFile(std::string name, ParentDescriptor file)
      : name_(std::move(name)), file_(std::move(file)) {}

  std::string name_;
  ParentDescriptor file_;
};

// Returns where a pool's agent listens for the pool's clients. It is beside the pool's file, so
// containers that share the one share the other.
std::string agent_socket_path(std::uint64_t pool_id);

}  // namespace npukit::store
