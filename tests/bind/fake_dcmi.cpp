// A libdcmi.so of two A2 cards, 4 and 96. FAKE_DCMI=busy changes its answers. FAKE_DCMI=950pcie,
// 950ub or 950pod makes it two Ascend 950 devices; on the pod, only the first tells its affinity.
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr int kUnsupported = -8255;
constexpr int kHeldByAnotherContainer = -8020;

bool plays(std::string_view part) {
  const char* chosen = std::getenv("FAKE_DCMI");
  return chosen != nullptr && std::string_view(chosen).starts_with(part);
}

// Four ids, then domain, bus, device and function.
int write_pcie(unsigned* words, unsigned product, unsigned bus) {
  std::memset(words, 0, 64);
  words[2] = product;
  words[4] = 0xAB;
  words[5] = bus;
  return 0;
}

int write_text(char* buffer, std::string_view text) {
  buffer[text.copy(buffer, 31)] = '\0';
  return 0;
}

}  // namespace

extern "C" {

int dcmi_init() { return plays("950") ? kUnsupported : 0; }

int dcmi_get_card_list(int* count, int* cards, int /*room*/) {
  *count = 2;
  cards[0] = 4;
  cards[1] = 96;
  return plays("busy") ? kHeldByAnotherContainer : 0;
}

int dcmi_get_device_id_in_card(int /*card*/, int* chips, int* /*mcu*/, int* /*cpu*/) {
  *chips = 1;
  return 0;
}

int dcmi_get_device_logic_id(int* id, int card, int /*chip*/) {
  *id = card == 4 ? 0 : 1;
  return 0;
}

int dcmi_get_device_chip_info_v2(int /*card*/, int /*chip*/, char* info) {
  return write_text(info + 32, "910B4");
}

int dcmi_get_device_pcie_info_v2(int card, int /*chip*/, unsigned* words) {
  return write_pcie(words, 0xD802, card);
}

int dcmi_get_affinity_cpu_info_by_device_id(int card, int /*chip*/, char* list, int* /*length*/) {
  return write_text(list, card == 4 ? "0-7" : "8-15");
}

int dcmiv2_init() { return plays("950") ? 0 : kUnsupported; }

int dcmiv2_get_device_list(int* ids, int* count, int /*room*/) {
  *count = 2;
  ids[0] = 0;
  ids[1] = 1;
  return 0;
}

int dcmiv2_get_device_chip_info(int /*id*/, char* info) { return write_text(info + 32, "950PR"); }

int dcmiv2_get_affinity_cpu_info_by_dev_id(int id, char* list, int* /*length*/) {
  if (id == 1 && plays("950pod")) return kUnsupported;
  return write_text(list, id == 0 ? "0-15" : "16-31");
}

int dcmiv2_get_device_pcie_info(int id, unsigned* words) {
  return plays("950pcie") ? write_pcie(words, 0xD806, id) : kUnsupported;
}
}
