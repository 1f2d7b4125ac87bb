#include "machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "script.h"

namespace npukit::sim {
namespace {

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

int devices_wanted() {
  const char* const text = std::getenv("NPUKIT_SIM_DEVICES");
  long wanted = text != nullptr ? std::strtol(text, nullptr, 10) : 2;
  if (const std::string visible = setting("ASCEND_RT_VISIBLE_DEVICES"); !visible.empty()) {
    wanted = std::min<long>(wanted, std::ranges::count(visible, ',') + 1);
  }
  return static_cast<int>(std::clamp<long>(wanted, 1, Machine::kMaxDevices));
}

}  // namespace

Machine& machine() {
  static Machine& instance = *new Machine;
  return instance;
}

Machine::Machine()
    : device_count_(devices_wanted()),
      broken_device_(setting("NPUKIT_SIM_BROKEN")),
      taken_file_(setting("NPUKIT_SIM_TAKEN")),
      has_overhead_(!setting("NPUKIT_SIM_OVERHEAD").empty()),
      corrupts_(!setting("NPUKIT_SIM_CORRUPT").empty()) {}

bool Machine::power_on() {
  pid_t nobody = 0;
  const bool first = owner_.compare_exchange_strong(nobody, getpid());
  require_on();
  return first;
}

void Machine::power_off() {
  const std::scoped_lock lock(mutex_);
  for (int device = 0; device < device_count_; ++device) close(device);
  owner_ = 0;
  initialisations = 0;
}

void Machine::require_on() const {
  require(owner_ != 0, Reason::Uninitialised, "the runtime is not initialised");
  require(owner_ == getpid(), Reason::Driver, "the runtime was initialised before a fork");
}

int Machine::count(std::string_view what) {
  const std::scoped_lock lock(mutex_);
  std::map<Kind, int> buffers;
  std::size_t registered_bytes = 0;
  for (const auto& [address, buffer] : buffers_) {
    ++buffers[buffer.place.kind];
    if (buffer.place.kind == Kind::Registered) registered_bytes += buffer.size;
  }
  std::size_t queued = 0;
  for (const auto& [handle, stream] : streams_) queued += stream.queued.size();
  int references = 0;
  for (const Device& device : devices_) references += device.references;

  if (what == "device_buffers") return buffers[Kind::Device];
  if (what == "pinned_buffers") return buffers[Kind::Pinned];
  if (what == "registrations") return buffers[Kind::Registered];
  if (what == "kernel_bytes") return static_cast<int>((registered_bytes + 4095) / 4096 * 24);
  if (what == "initialisations") return initialisations;
  if (what == "reclaimed_buffers") return reclaimed_buffers_;
  if (what == "streams") return static_cast<int>(streams_.size());
  if (what == "queued_copies") return static_cast<int>(queued);
  return what == "references" ? references : -1;
}

Handle Machine::retain(int device) {
  require(device >= 0 && device < device_count_, Reason::NoSuchDevice, "no such device");
  require(broken_device_ != std::to_string(device), Reason::Driver, "the device is broken");
  const std::scoped_lock lock(mutex_);
  if (devices_[device].references++ == 0) devices_[device].context = new_handle();
  return devices_[device].context;
}

void Machine::release(int device) {
  require(device >= 0 && device < device_count_, Reason::NoSuchDevice, "no such device");
  const std::scoped_lock lock(mutex_);
  require(devices_[device].references > 0, Reason::NoContext, "the device is not open");
  if (--devices_[device].references == 0) close(device);
}

void Machine::close(int device) {
  std::erase_if(streams_, [&](const auto& entry) { return entry.second.device == device; });
  reclaimed_buffers_ += static_cast<int>(std::erase_if(
      buffers_, [&](const auto& entry) { return entry.second.place.device == device; }));
  devices_[device].references = 0;
  devices_[device].context = nullptr;
}

int Machine::device_of(Handle context) {
  const std::scoped_lock lock(mutex_);
  const auto device = std::ranges::find(devices_, context, &Device::context);
  require(context != nullptr && device != devices_.end(), Reason::NoContext,
          "the context is null or destroyed");
  return static_cast<int>(device - devices_.begin());
}

void Machine::Unmap::operator()(std::byte* memory) const { munmap(memory, size); }

Machine::Mapping Machine::map(void* hint, std::size_t size, int protection) {
  void* memory = mmap(hint, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(memory != MAP_FAILED, Reason::OutOfMemory, "the host is out of address space");
  return {static_cast<std::byte*>(memory), Unmap{size}};
}

void* Machine::allocate(Kind kind, int device, std::size_t size) {
  require(size > 0, Reason::Invalid, "the size is 0");
  const std::scoped_lock lock(mutex_);
  require(kind != Kind::Device || cost_of(size) <= kDeviceBytes - used_bytes(device),
          Reason::OutOfMemory, "the device is out of memory");
  Buffer buffer{.size = size, .backing = map(nullptr, size, PROT_READ | PROT_WRITE)};
  buffer.place = {kind, device, buffer.backing.get()};
  // New memory is not zeroed. One page shows it, and leaves a large buffer uncommitted.
  std::memset(buffer.place.bytes, 0xCD, std::min(size, page_bytes()));
  std::byte* address = buffer.place.bytes;
  if (kind == Kind::Device) {
    buffer.address = map(reinterpret_cast<void*>(next_address_), size, PROT_NONE);
    address = buffer.address.get();
    next_address_ += (size / kHugePageBytes + 2) * kHugePageBytes;
  }
  buffers_.emplace(address, std::move(buffer));
  return address;
}

void Machine::register_host(int device, void* memory, std::size_t size) {
  require(
      memory != nullptr && size > 0 && reinterpret_cast<std::uintptr_t>(memory) % page_bytes() == 0,
      Reason::Invalid, "the memory is empty or not page-aligned");
  require(!script().refuse_registration, Reason::Driver, "the driver cannot pin this memory");
  auto* const bytes = static_cast<std::byte*>(memory);
  const std::scoped_lock lock(mutex_);
  for (const auto& [address, buffer] : buffers_) {
    require(address >= bytes + size || address + buffer.size <= bytes, Reason::Invalid,
            "the memory is registered already");
  }
  buffers_.emplace(bytes, Buffer{{Kind::Registered, device, bytes}, size});
}

void Machine::free(Kind kind, void* memory) {
  const std::scoped_lock lock(mutex_);
  const auto found = buffers_.find(static_cast<std::byte*>(memory));
  require(found != buffers_.end() && found->second.place.kind == kind, Reason::Invalid,
          "the address is not the start of such a buffer");
  const Buffer& buffer = found->second;
  const auto inside = [&](const Place& place) {
    return place.bytes >= buffer.place.bytes && place.bytes < buffer.place.bytes + buffer.size;
  };
  for (auto& [handle, stream] : streams_) {
    const auto uses_it = [&](const Move& move) { return inside(move.to) || inside(move.from); };
    if (std::erase_if(stream.queued, uses_it) > 0) {
      script().violation("memory was released while a queued copy used it");
    }
  }
  buffers_.erase(found);
}

std::size_t Machine::cost_of(std::size_t size) const {
  return has_overhead_ ? (size + 32 + kHugePageBytes - 1) / kHugePageBytes * kHugePageBytes : size;
}

std::size_t Machine::used_bytes(int device) const {
  std::size_t used = 0;
  if (!taken_file_.empty()) {
    std::ifstream taken(taken_file_);
    for (int i = 0; i <= device; ++i) {
      if (!(taken >> used)) used = 0;
    }
  }
  for (const auto& [address, buffer] : buffers_) {
    if (buffer.place.kind == Kind::Device && buffer.place.device == device)
      used += cost_of(buffer.size);
  }
  return std::min(used, kDeviceBytes);
}

std::size_t Machine::free_bytes(int device) {
  const std::scoped_lock lock(mutex_);
  return kDeviceBytes - used_bytes(device);
}

Place Machine::locate(const void* pointer, std::size_t size) {
  require(pointer != nullptr, Reason::Invalid, "a pointer is null");
  auto* const bytes = static_cast<std::byte*>(const_cast<void*>(pointer));
  const std::scoped_lock lock(mutex_);
  if (const auto after = buffers_.upper_bound(bytes); after != buffers_.begin()) {
    const auto& [start, buffer] = *std::prev(after);
    if (const auto offset = static_cast<std::size_t>(bytes - start); offset < buffer.size) {
      require(size <= buffer.size - offset, Reason::Invalid, "a range runs past its buffer");
      return {buffer.place.kind, buffer.place.device, buffer.place.bytes + offset};
    }
  }
  return {.bytes = bytes};
}

Move Machine::check_copy(void* to, const void* from, std::size_t size) {
  require(size > 0, Reason::Invalid, "a copy is empty");
  return {locate(to, size), locate(from, size), size};
}

void Machine::land(std::span<const Move> moves) {
  if (moves.empty()) return;
  auto& busy = devices_[moves[0].device_side().device].busy[moves[0].to_device() ? 1 : 0];
  // A real engine starts its next job at once, so do not sleep for it.
  while (busy.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  for (const Move& move : moves) {
    std::memmove(move.to.bytes, move.from.bytes, move.size);
    if (corrupts_ && move.to_device()) move.to.bytes[move.size - 1] ^= std::byte{1};
    if (move.host_side().kind == Kind::Pageable) ++script().pageable_copies;
  }
  script().transfers += static_cast<int>(moves.size());
  std::this_thread::sleep_for(std::chrono::nanoseconds(script().transfer_nanoseconds) *
                              std::ssize(moves));
  busy.clear(std::memory_order_release);
}

Handle Machine::create_stream(int device) {
  constexpr std::size_t kMaxStreams = 1984;
  const std::scoped_lock lock(mutex_);
  require(streams_.size() < kMaxStreams, Reason::OutOfMemory, "there are too many streams");
  return streams_.emplace(new_handle(), Stream{device}).first->first;
}

Machine::Stream& Machine::stream_of(Handle stream, int device) {
  const auto found = streams_.find(stream);
  require(found != streams_.end() && found->second.device == device, Reason::WrongContext,
          "the stream is not in the current context");
  return found->second;
}

void Machine::enqueue(Handle stream, int device, const Move& move) {
  {
    const std::scoped_lock lock(mutex_);
    stream_of(stream, device).queued.push_back(move);
  }
  if (move.host_side().kind == Kind::Pageable) synchronize(stream, device);
}

void Machine::synchronize(Handle stream, int device) {
  std::vector<Move> moves;
  {
    const std::scoped_lock lock(mutex_);
    moves.swap(stream_of(stream, device).queued);
  }
  land(moves);
}

void Machine::abort(Handle stream, int device) {
  const std::scoped_lock lock(mutex_);
  stream_of(stream, device).queued.clear();
}

void Machine::destroy_stream(Handle stream, int device) {
  const std::scoped_lock lock(mutex_);
  if (!stream_of(stream, device).queued.empty()) {
    script().violation("a stream was destroyed before it was synchronised");
  }
  streams_.erase(stream);
}

}  // namespace npukit::sim
