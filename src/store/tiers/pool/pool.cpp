#include "store/tiers/pool/pool.h"

#include "base/environment.h"
#include "base/errors.h"
#include "device/runtime.h"
#include "store/tiers/pool/index_writer.h"
#include "store/tiers/pool/lending.h"
#include "store/tiers/pool/resizing.h"
#include "topology/numa.h"

namespace npukit::store {
namespace {

std::optional<int> node_of(std::optional<int> device) {
  return device ? device::numa_node_of_device(*device) : std::nullopt;
}

Status check_size(std::uint64_t bytes) {
  if (bytes <= kMaxPoolBytes) return {};
  return fail(ErrorCode::InvalidArgument, "{} is too large: a pool has at most {}",
              format_size(bytes), format_size(kMaxPoolBytes));
}

Result<AttachOptions> attach_options(const StoreOptions& options, AttachOptions::Mode mode) {
  NPUKIT_TRY(check_size(std::max(options.size.value_or(0), options.lend.value_or(0))));
  if (options.size == 0) return fail(ErrorCode::InvalidArgument, "a pool's size must be above 0");
  if (options.max_objects > kMaxObjects) {
    return fail(ErrorCode::InvalidArgument, "max_objects is {}, and can be at most {}",
                options.max_objects, kMaxObjects);
  }
  if (options.timeout.count() < 0) {
    return fail(ErrorCode::InvalidArgument, "the timeout cannot be negative");
  }
  if (options.private_pool && !options.size) {
    return fail(ErrorCode::InvalidArgument, "a private pool needs a size");
  }
  NPUKIT_ASSIGN(std::string name,
                options.private_pool ? new_private_name() : resolve_pool_name(options.pool));
  return AttachOptions{.name = std::move(name),
                       .mode = options.private_pool ? AttachOptions::Mode::Create : mode,
                       .fixed_size = options.size.has_value(),
                       .max_objects = options.max_objects != 0
                                          ? options.max_objects
                                          : keys_for(options.size.value_or(kMaxPoolBytes))};
}

// The index cannot be replaced, so it gets address space for the keys that a resize may bring, if
// the host allows that much.
Result<std::unique_ptr<Attachment>> attach(const StoreOptions& options,
                                           const AttachOptions& wanted) {
  if (options.max_objects == 0 && wanted.max_objects < kDefaultMaxObjects &&
      !options.private_pool) {
    AttachOptions growable = wanted;
    growable.max_objects = kDefaultMaxObjects;
    auto attached = Attachment::open(growable);
    if (attached && (*attached)->created_pool()) {
      (*attached)->index().header.resize.key_limit.set(wanted.max_objects);
    }
    if (attached || attached.error().code == ErrorCode::Timeout) return attached;
  }
  return Attachment::open(wanted);
}

}  // namespace

bool asks_to_keep(const StoreOptions& options) {
  return options.keep || environment_flag("NPUKIT_KEEP");
}

Result<std::shared_ptr<Pool>> Pool::open(const StoreOptions& options, AttachOptions::Mode mode) {
  NPUKIT_ASSIGN(const AttachOptions wanted, attach_options(options, mode));
  NPUKIT_ASSIGN(auto attached, attach(options, wanted));
  std::shared_ptr<Pool> pool(std::make_unique<Pool>(std::move(attached), options).release(),
                             delete_unless_inherited<Pool>);

  Attachment& attachment = *pool->attachment;
  if (attachment.created_pool()) pool->index.namespaces.created_at = pool->clock.tick();
  if (pool->index.header.needs_recovery == IndexHeader::kMigrated) {
    NPUKIT_TRY(IndexWriter::lock(attachment, kLifeCycleTimeout));
  }
  settle_unfinished_arenas(attachment);
  if (attachment.fixed_size()) {
    if (attachment.created_pool()) NPUKIT_TRY(add_fixed_memory(attachment, *options.size));
  } else if (!options.lend) {
    NPUKIT_TRY(add_default_memory(attachment, pool->numa_node));
  }
  NPUKIT_TRY(attachment.admit_others());
  if (options.size && pool->index.header.resize.sizing == Sizing::Default) {
    NPUKIT_TRY(grow_pool(*pool, *options.size));
  }
  if (options.lend) NPUKIT_TRY(pool->lend(options.lend, options.device));
  NPUKIT_TRY(pool->arenas.current());
  if (options.private_pool) {
    attachment.hide();
  } else if (asks_to_keep(options)) {
    // This comes last, so that a pool whose start failed is not left behind.
    NPUKIT_TRY(attachment.keep());
  }
  return pool;
}

Pool::Pool(std::unique_ptr<Attachment> attached, const StoreOptions& options)
    : attachment(std::move(attached)),
      index(attachment->index()),
      control(index.control),
      clock(index.namespaces.clock),
      // Any longer would overflow a deadline.
      timeout(std::min<std::chrono::milliseconds>(options.timeout, std::chrono::years{10})),
      numa_node(node_of(options.device).value_or(topology::current_node())),
      arenas(*attachment, while_no_arena_grows),
      held_pins(index.pins, attachment->client(), PinKind::Held),
      brief_pins(index.pins, attachment->client(), PinKind::Brief),
      metrics(control, attachment->client()),
      agent(*attachment),
      namespaces(*attachment, timeout) {}

Result<std::uint64_t> Pool::foreign_serial(std::uint64_t size) const {
  // They lie above every entry's, and far enough below 2^63 to serve as the base of an address.
  constexpr std::uint64_t kMax = kFirstForeignSerial - (std::uint64_t{1} << 56);
  if (size <= kMaxPoolBytes && control.foreign_serials.load() < kMax) {
    return kFirstForeignSerial + control.foreign_serials.fetch_add(space_for(size + 1));
  }
  return fail(ErrorCode::NoSpace, "pool '{}' has no address left for a value of {}",
              attachment->name(), format_size(size));
}

Result<OpenNamespace> Pool::open_namespace(NamespaceId id, std::string_view name) {
  NPUKIT_ASSIGN(const Namespace space, namespaces.open(id, name));
  const auto close = [pool = shared_from_this()](const Namespace* closing) {
    if (!pool->inherited()) pool->namespaces.close(*closing);
    std::default_delete<const Namespace>()(closing);
  };
  return OpenNamespace(std::make_unique<Namespace>(space).release(), close);
}

Status Pool::lend(std::optional<std::uint64_t> bytes, std::optional<int> device) {
  NPUKIT_TRY(check_size(bytes.value_or(0)));
  const std::optional<int> node = node_of(device);
  if (node) numa_node = *node;
  if (attachment->fixed_size() || bytes == 0) return {};
  NPUKIT_TRY(bytes ? lend_memory(*attachment, *bytes, node) : attachment->with_file_locked([this] {
    return add_default_memory(*attachment, numa_node);
  }));
  NPUKIT_TRY(arenas.current());
  return {};
}

}  // namespace npukit::store
