// Holds a connection to each shard, and sends each its part of a batch. A directory of one server
// is one shard.
#pragma once

#include "store/tiers/remote/directory/connection.h"

namespace npukit::store::directory {

// It is past the last shard if none has the slot.
inline std::size_t owner_index(std::string_view owners, std::size_t slot) {
  return slot < owners.size() ? static_cast<unsigned char>(owners[slot]) : SIZE_MAX;
}
// Returns nothing if no shard has the slot.
const Shard* owner_of(const ShardMap& map, std::size_t slot);
// `login` is any server of the same directory.
DirectoryServer server_of(const Shard& shard, DirectoryServer login);

// Adds the two commands whose replies give a server's stamp. It is 0 unless that is a master.
void ask_for_stamp(Commands& commands);
std::uint64_t stamp_in(const RedisConnection& connection, std::size_t first_command);

inline bool is_redirection(std::string_view refusal) {
  return refusal.starts_with("MOVED") || refusal.starts_with("ASK");
}

// One thread at a time uses it.
class ShardLinks {
 public:
  struct Link {
    Shard shard;
    DirectoryServer server;
    RedisConnection connection;
    Commands commands;
    std::vector<std::uint32_t> items;  // The caller notes here what each command is about.
    Status outcome;
  };

  // Shards that stay keep their connections, unless the login has changed.
  void follow(const DirectoryServer& server, const ShardMap& map, std::stop_token stop = {});
  [[nodiscard]] bool is_sharded() const { return !owners_.empty(); }
  [[nodiscard]] std::span<const std::unique_ptr<Link>> all() const { return links_; }
  // It is past the last link if no shard has the slot.
  [[nodiscard]] std::size_t index_of(std::size_t slot) const {
    return is_sharded() ? owner_index(owners_, slot) : 0;
  }
  // Returns nothing if the slot's shard is down.
  [[nodiscard]] Link* link_for(std::size_t slot) const;

  void clear();
  // Runs every link that has commands, all at once, and connects where needed. A refusal is a
  // reply. The commands may be run twice.
  void run(Deadline deadline);

 private:
  std::vector<std::unique_ptr<Link>> links_;
  std::string owners_;
  std::stop_token stop_;
};

}  // namespace npukit::store::directory
