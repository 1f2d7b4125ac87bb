#include "support/results.h"
#include "topology/devices.h"
#include "topology/npu_smi_tables.h"

namespace npukit::topology {
namespace {

using test::failed_with;
using test::must;

TEST(CpuText, MasksAreGroupsOfEightDigitsHighestFirst) {
  EXPECT_EQ(format_cpu_mask({33}), "00000002,00000000");
  EXPECT_EQ(format_cpu_mask({0, 31}), "80000001");
  EXPECT_EQ(must(parse_cpu_mask("2,00000001\n")), (CpuSet{0, 33}));
  EXPECT_TRUE(failed_with(parse_cpu_mask("fg"), ErrorCode::InvalidArgument));
  EXPECT_EQ(format_cpu_list({0, 1, 2, 5, 7, 8}), "0-2,5,7-8");
}

TEST(DeviceMap, ColumnsAreFoundByHeader) {
  const auto devices =
      must(parse_device_map("\tChip Name    Chip Logic ID  Chip Phy-ID  NPU ID  Chip ID\n"
                            "a warning from the driver\n"
                            "\tAscend 310P3  1              9            32896   1\n"
                            "\tMcu          -              -            -1      2\n"));
  ASSERT_EQ(devices.size(), 1);
  const Device& device = devices[0];
  EXPECT_EQ(std::tuple(device.id, device.card, device.chip, device.physical_id, device.name),
            std::tuple(1, 32896, 1, 9, "Ascend 310P3"));
}

TEST(DeviceMap, A950sNpuIdIsItsDevice) {
  const auto devices =
      must(parse_device_map("NPU ID  Slot ID  Chip ID  Chip Phy-ID  Chip Name\n"
                            "5       2        0        5            Ascend950DT\n"));
  EXPECT_EQ(devices.at(0).id, 5);
  EXPECT_EQ(family_of_name(devices[0].name), Family::Ascend950);
}

TEST(DeviceMap, DamageIsNeverReadAsFewerDevices) {
  const std::string start = "NPU ID  Chip ID  Chip Logic ID  Chip Name\n0  0  0  Ascend910\n";
  for (const char* row : {"1  0", "1  0  x  Ascend910", "1?0  1  Ascend910", "x  0  1  Ascend910",
                          "1  0  0  Ascend910"}) {
    EXPECT_TRUE(failed_with(parse_device_map(start + row), ErrorCode::Corrupt)) << row;
  }
}

TEST(BusIds, A950HasNoChip) {
  const auto addresses = parse_bus_ids(
      "| NPU ID | Name | Health |\n|        |      | Bus-Id |\n"
      "| 3      | Ascend950PR | OK |\n|        |      | 0000:C1:00.0 |\n");
  EXPECT_EQ(addresses, (decltype(addresses){{{3, 0}, "0000:c1:00.0"}}));
}

TEST(Affinity, NicRowsAndLaterColumnsAreIgnored) {
  const auto rows = must(parse_affinity(
      "\tNPU0  NPU96  NIC0  CPU Affinity  NUMA Affinity\n"
      "NPU0  X  SYS  PIX  0-1,8  0\nNPU96  SYS  X  SYS  NA  NA\nNIC0  PIX  SYS  X\n"));
  EXPECT_EQ(rows, (decltype(rows){{"NPU0", {0, 1, 8}}, {"NPU96", {}}}));
}

TEST(Affinity, ATableCutShortIsAnError) {
  const std::string start = "  NPU0  NPU1  CPU Affinity\nNPU0  X  SYS  0-7\n";
  for (const char* row : {"", "NPU1  SYS", "NPU1  SYS  X  8-"}) {
    EXPECT_TRUE(failed_with(parse_affinity(start + row), ErrorCode::Corrupt)) << row;
  }
}

TEST(Family, TheFirst910IsNeitherA2NorA3) {
  EXPECT_EQ(family_of_name("Ascend 910B"), Family::Ascend910);
  EXPECT_EQ(family_of_name("Ascend 910B2C"), Family::A2);
  EXPECT_EQ(family_of_name("Ascend910"), Family::A3);
  EXPECT_EQ(family_of_pci_id("0xD801"), Family::Ascend910);
}

}  // namespace
}  // namespace npukit::topology
