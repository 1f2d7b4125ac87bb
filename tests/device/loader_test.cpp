// Choosing and finding a runtime, and its life across fork and exit.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/errors.h"
#include "device/ascend/installation.h"
#include "device/ascend/pci.h"
#include "device/elf.h"
#include "device/fixture.h"

namespace npukit::test {
namespace {

namespace fs = std::filesystem;
using device::ascend::find_installed;

// A process picks its runtime once, and keeps its libraries, so each test runs in a new one.
void in_new_process(const std::function<void(const fs::path& scratch)>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [&] {
    for (const char* name :
         {"NPUKIT_RUNTIME", "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_TOOLKIT_PATH",
          "ASCEND_HOME", "ASCEND_RT_VISIBLE_DEVICES", "LD_LIBRARY_PATH"}) {
      unsetenv(name);
    }
    std::string scratch = testing::TempDir() + "npukit-XXXXXX";
    ASSERT_NE(mkdtemp(scratch.data()), nullptr);
    body(scratch);
    fs::remove_all(scratch);
    const testing::TestResult& result =
        *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::exit(result.Failed() ? 1 : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

fs::path touch(const fs::path& file) {
  fs::create_directories(file.parent_path());
  const std::ofstream created(file);
  return file;
}

void use_simulated_cann() {
  setenv("NPUKIT_RUNTIME", "ascend", 1);
  setenv("ASCEND_HOME_PATH", (sim::folder() + "/cann").c_str(), 1);
}

TEST(Loader, ALoadedLibraryOutranksDeviceNodes) {
  in_new_process([](const fs::path& dev) {
    touch(dev / "nvidiactl");
    touch(dev / "davinci_manager");
    EXPECT_EQ(device::detect_runtime(dev), "host");
    touch(dev / "nvidia0");
    EXPECT_EQ(device::detect_runtime(dev), "cuda");
    touch(dev / "davinci4");
    EXPECT_EQ(device::detect_runtime(dev), "ascend");
    const sim::Client cuda("cuda");
    EXPECT_EQ(device::detect_runtime(dev), "cuda");
    EXPECT_EQ(must(device::default_runtime())->name(), "cuda");
  });
}

TEST(Loader, WithNoAcceleratorEveryPointerIsHostMemory) {
  in_new_process([](const fs::path&) {
    setenv("NPUKIT_RUNTIME", "host", 1);
    store::HostCopier host;
    Workload work(*must(device::default_runtime()), 0, 3, {10, 20});
    store::DeviceCopier copier(host);
    EXPECT_EQ(must(copier.locate(work.plan[0].user, Memory::Device)), std::nullopt);
    EXPECT_EQ(must(copier.locate(work.plan[0].user, Memory::Auto)), std::nullopt);
    EXPECT_TRUE(succeeded(copier.prepare(5, work.arenas)));
    EXPECT_EQ(device::numa_node_of_device(0), std::nullopt);
    work.scramble();
    EXPECT_TRUE(copier.copy(0, Direction::ToPool, work.plan, work.arenas).empty());
    EXPECT_THAT(work.wrong_items(Direction::ToPool), IsEmpty());
  });
}

TEST(Loader, AnUnknownRuntimeIsRefusedByName) {
  EXPECT_TRUE(failed_with(device::load_runtime("tpu"), ErrorCode::InvalidArgument, "'tpu'"));
}

TEST(Loader, ARuntimeThatFailsToLoadIsAnErrorNotTheHost) {
  in_new_process([](const fs::path& root) {
    const fs::path broken = touch(root / "lib64/libascendcl.so");
    const fs::path script = touch(root / "set_env.sh");
    setenv("NPUKIT_RUNTIME", "ascend", 1);
    setenv("ASCEND_HOME_PATH", root.c_str(), 1);
    store::HostCopier host;
    store::DeviceCopier copier(host);
    EXPECT_TRUE(
        failed_with(copier.locate(&host, Memory::Device), ErrorCode::Device, broken.native()));
    EXPECT_TRUE(failed_with(copier.prepare(0, {}), ErrorCode::Device, script.native()));
    EXPECT_EQ(device::numa_node_of_device(0), std::nullopt);
  });
}

TEST(Loader, TheFrameworksLibraryOutranksTheEnvironment) {
  in_new_process([](const fs::path& root) {
    touch(root / "lib64/libascendcl.so");
    setenv("ASCEND_HOME_PATH", root.c_str(), 1);
    const sim::Client framework("ascend");
    EXPECT_EQ(must(must(device::default_runtime())->device_count()), 2);
    EXPECT_EQ(framework.calls("aclrtGetDeviceCount"), 1);
  });
}

TEST(Loader, CannIsFoundInEachPlaceInOrder) {
  in_new_process([](const fs::path& prefix) {
    setenv("ASCEND_HOME_PATH", (prefix / "a").c_str(), 1);
    setenv("ASCEND_TOOLKIT_HOME", (prefix / "b").c_str(), 1);
    setenv("ASCEND_TOOLKIT_PATH", (prefix / "c").c_str(), 1);
    setenv("ASCEND_HOME", (prefix / "d").c_str(), 1);
    setenv("LD_LIBRARY_PATH", (prefix / "e/lib64").c_str(), 1);
#ifdef __aarch64__
    const char* const by_architecture = "a/aarch64-linux";
#else
    const char* const by_architecture = "a/x86_64-linux";
#endif
    for (const char* root :
         {"ascend-toolkit/8.1.RC1", "cann-9.0.0", "cann-10.0.0", "ascend-toolkit/latest", "cann",
          "e", "d/ascend-toolkit/latest", "c", "b", by_architecture, "a"}) {
      const fs::path library = touch(prefix / root / "lib64/libascendcl.so");
      EXPECT_EQ(must(find_installed(prefix)), library);
    }
  });
}

TEST(Loader, StubsArePassedOverAndTheErrorListsWhereItLooked) {
  in_new_process([](const fs::path& prefix) {
    const fs::path stub = touch(prefix / "cann/devlib/linux/aarch64/libascendcl.so");
    setenv("LD_LIBRARY_PATH", stub.parent_path().c_str(), 1);
    fs::create_directories(prefix / "cann/lib64");
    fs::create_symlink(stub, prefix / "cann/lib64/libascendcl.so");
    for (const char* place :
         {"aarch64 (a link stub)", "cann/lib64 (a link stub)", "ascend-toolkit/latest/lib64"}) {
      EXPECT_TRUE(failed_with(find_installed(prefix), ErrorCode::Device, place));
    }
  });
}

TEST(Loader, DependenciesComeFromTheDriverAndGiveThePciAddress) {
  in_new_process([](const fs::path&) {
    const auto folders = device::ascend::driver_folders(sim::folder());
    EXPECT_TRUE(failed_with(device::Library::load(folders.back() / "libdcmi.so"), ErrorCode::Device,
                            "libascend_hal.so"));
    ASSERT_TRUE(succeeded(device::Library::load("libdcmi.so", folders)));
    use_simulated_cann();
    device::Runtime& runtime = *must(device::default_runtime());
    EXPECT_EQ(runtime.pci_address(3), "0000:C3:00.0");
    EXPECT_EQ(runtime.pci_address(8), std::nullopt);
    setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6", 1);
    EXPECT_EQ(runtime.pci_address(1), "0000:C6:00.0");
    EXPECT_EQ(sim::Client("ascend").calls("*"), 0);
  });
}

TEST(Loader, A950GivesItsPciAddressThroughItsOwnCalls) {
  in_new_process([](const fs::path&) {
    setenv("NPUKIT_SIM_950", "pcie", 1);
    ASSERT_TRUE(succeeded(
        device::Library::load("libdcmi.so", device::ascend::driver_folders(sim::folder()))));
    use_simulated_cann();
    setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6", 1);
    EXPECT_EQ(must(device::default_runtime())->pci_address(1), "0000:C6:00.0");
  });
}

TEST(Loader, A950OnAUbBoardHasANodeButNoPciAddress) {
  if (!fs::exists("/sys/devices/system/node/node0/cpu0")) GTEST_SKIP() << "CPU 0 is not on node 0";
  in_new_process([](const fs::path&) {
    setenv("NPUKIT_SIM_950", "ub", 1);
    ASSERT_TRUE(succeeded(
        device::Library::load("libdcmi.so", device::ascend::driver_folders(sim::folder()))));
    use_simulated_cann();
    EXPECT_EQ(must(device::default_runtime())->pci_address(1), std::nullopt);
    EXPECT_EQ(device::numa_node_of_device(1), 0);
    EXPECT_EQ(device::numa_node_of_device(8), std::nullopt);
  });
}

// Copies the simulated libraries named in `from` into `folder`.
void install(const fs::path& folder, const char* from) {
  fs::create_directories(folder);
  fs::copy(fs::path(sim::folder()) / from, folder);
}

TEST(Loader, EveryLibraryComesFromOneInstallationAndNoneIsAStub) {
  in_new_process([](const fs::path& prefix) {
    for (const char* root : {"cann", "other"}) install(prefix / root / "lib64", "layered/lib64");
    install(prefix / "cann/devlib", "driver/lib64/driver");
    setenv("ASCEND_HOME_PATH", (prefix / "cann").c_str(), 1);
    const auto path = fmt::format("{0}/other/lib64:{0}/cann/devlib", prefix.native());
    setenv("LD_LIBRARY_PATH", path.c_str(), 1);
    const auto load = [&] { return device::ascend::load_library(prefix); };
    EXPECT_TRUE(failed_with(load(), ErrorCode::Device, "libascend_hal.so is a link stub"));

    install(prefix / "driver/lib64/driver", "driver/lib64/driver");
    fs::rename(prefix / "cann/lib64/libc_sec.so", prefix / "aside");
    EXPECT_TRUE(
        failed_with(load(), ErrorCode::Device, "libc_sec.so is part of another installation"));

    fs::rename(prefix / "aside", prefix / "cann/lib64/libc_sec.so");
    ASSERT_TRUE(succeeded(load()));
    EXPECT_EQ(device::loaded_library("libc_sec.so"), prefix / "cann/lib64/libc_sec.so");
    EXPECT_EQ(device::loaded_library("libascend_hal.so"),
              prefix / "driver/lib64/driver/libascend_hal.so");
  });
}

TEST(Loader, AFailedLoadNamesTheDeepestMissingLibrary) {
  in_new_process([](const fs::path& prefix) {
    install(prefix / "ascend-toolkit/latest/lib64", "layered/lib64");
    const fs::path script = touch(prefix / "ascend-toolkit/set_env.sh");
    for (const std::string& phrase :
         {std::string("libascend_hal.so: cannot open"), script.native()}) {
      EXPECT_TRUE(failed_with(device::ascend::load_library(prefix), ErrorCode::Device, phrase));
    }
  });
}

TEST(Loader, ALibraryCutOffAnywhereGivesNoFalseDependency) {
  in_new_process([](const fs::path& scratch) {
    install(scratch, "layered/lib64");
    const fs::path library = scratch / "libascendcl.so";
    const std::vector<std::string> needed = device::needed_libraries(library);
    EXPECT_THAT(needed, testing::Contains("libc_sec.so"));
    for (auto size = fs::file_size(library); size > 97; size -= 97) {
      fs::resize_file(library, size);
      EXPECT_THAT(device::needed_libraries(library), testing::IsSubsetOf(needed));
    }
    EXPECT_THAT(device::needed_libraries(library), IsEmpty());
  });
}

TEST(Loader, VersionsAreReadFromTheInstallersRecords) {
  in_new_process([](const fs::path& prefix) {
    const fs::path library = touch(prefix / "cann/lib64/libascendcl.so");
    EXPECT_EQ(device::ascend::toolkit_version(library), std::nullopt);
    std::ofstream(touch(prefix / "cann/runtime/version.info"))
        << "Version=7.7\rversion_dir=8.1.RC1\r";
    EXPECT_EQ(device::ascend::toolkit_version(library), "8.1.RC1");
    touch(prefix / "driver/lib64/libdcmi.so");
    std::ofstream(prefix / "driver/version.info")
        << "\xEF\xBB\xBFVersion = 24.1.rc3\r\nlog_version=1\r\n";
    EXPECT_EQ(device::ascend::driver_version(prefix), "24.1.rc3");
  });
}

TEST(Loader, VisibleDevicesAreReadAsTheRuntimeReadsThem) {
  using device::ascend::logical_id;
  EXPECT_EQ(logical_id(5, ""), 5);
  EXPECT_EQ(logical_id(2, "1,3,7"), 7);
  EXPECT_EQ(logical_id(0, "1, 2"), 1);
  for (const char* hides_the_second : {"1", "1, 2", "1,,2", "3,1", "2,2", "x,1,2", "1,-2"}) {
    EXPECT_EQ(logical_id(1, hides_the_second), std::nullopt) << hides_the_second;
  }
  EXPECT_EQ(logical_id(-1, ""), std::nullopt);
}

TEST(Process, AForkedChildIsRefusedTheDeviceButNotHostMemory) {
  in_new_process([](const fs::path&) {
    use_simulated_cann();
    Workload work(*must(device::default_runtime()), 0, 1, {64});
    const pid_t child = fork();
    if (child == 0) {
      store::HostCopier host;
      store::DeviceCopier copier(host);
      const auto faults = copier.copy(0, Direction::ToPool, work.plan, work.arenas);
      const bool right =
          faults.size() == 1 && faults[0].error.message.find("forked child") != std::string::npos &&
          failed_with(copier.locate(work.plan[0].user, Memory::Auto), ErrorCode::Device, "fork") &&
          !must(copier.locate(&host, Memory::Auto));
      _exit(right ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  });
}

// The simulator aborts if it is called after its own static objects have gone.
TEST(Process, AStaticCopierMayOutliveTheRuntimesLibrary) {
  in_new_process([](const fs::path&) {
    static const SharedMemory memory(4096);
    static store::HostCopier host;
    static store::DeviceCopier copier(host);
    use_simulated_cann();
    const std::array arenas{store::DeviceCopier::Arena{memory.bytes(), 0}};
    EXPECT_TRUE(succeeded(copier.prepare(0, arenas)));
    const sim::Client sim("ascend");
    EXPECT_EQ(sim.count("registrations") + sim.count("pinned_buffers"), 1);
  });
}

}  // namespace
}  // namespace npukit::test
