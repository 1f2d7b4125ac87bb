"""`cmake --install`, and what the extensions show of themselves. tests/packaging has the wheels."""

from pathlib import Path

import npukit
from support.programs import run
from support.symbols import unexpected_exports


def test_extensions_export_only_our_own_symbols():
    extensions = list(Path(npukit.__file__).parent.glob("*.so"))
    assert extensions
    for file in extensions:
        assert unexpected_exports(file) == []


def test_an_outside_project_builds_on_an_installed_npukit(root, tmp_path):
    run("cmake", "--install", root / "build/release", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert npukit.__version__ in run(prefix / "bin/npukit", "--version")
    for file in prefix.glob("lib*/**/*.cmake"):
        assert str(root) not in file.read_text()

    # Every header compiles with no help from src/, and every library links whole.
    project, build = tmp_path / "project", tmp_path / "build"
    project.mkdir()
    includes = [f"#include <npukit/{file.name}>\n" for file in root.glob("include/npukit/*.h")]
    (project / "all.cpp").write_text("".join(includes) + "int main() {}\n")
    (project / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(outside LANGUAGES CXX)
        add_subdirectory("{root}/examples" examples)
        find_package(npukit REQUIRED)
        add_executable(all_parts all.cpp)
        foreach(part store snapshot bind hold profile)
          target_link_libraries(all_parts PRIVATE -Wl,--whole-archive
                                $<TARGET_FILE:npukit::${{part}}> -Wl,--no-whole-archive)
        endforeach()
        target_link_libraries(all_parts PRIVATE npukit::store npukit::snapshot npukit::bind
                                                npukit::hold npukit::profile)
    """)
    run("cmake", "-S", project, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert run(build / "examples/prefix_cache_example") == "1 of 2 blocks are stored\n"
