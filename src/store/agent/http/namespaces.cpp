#include "store/agent/http/namespaces.h"

namespace npukit::store::http {

nlohmann::ordered_json to_json(const NamespaceStats& space) {
  nlohmann::ordered_json misses;
  for (const KeyState reason : kMissReasons) {
    misses[to_string(reason)] = space.recent_misses[static_cast<std::size_t>(reason)];
  }
  return {{"name", space.name},
          {"objects", space.objects},
          {"used_bytes", space.used_bytes},
          {"retained_bytes", space.retained_bytes},
          {"disk_objects", space.disk_objects},
          {"disk_used_bytes", space.disk_used_bytes},
          {"quota_bytes", space.quota_bytes},
          {"ttl_seconds", std::chrono::duration<double>(space.ttl).count()},
          {"lookup_keys", space.lookup_keys},
          {"lookup_hits", space.lookup_hits},
          {"evictions", space.evictions},
          {"asked_tokens", space.asked_tokens},
          {"served_tokens", space.served_tokens},
          {"recent_misses", misses}};
}

}  // namespace npukit::store::http
