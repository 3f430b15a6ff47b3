// What canon's CMake files promise to another project: its version, components, exports and quiet headers.
#include <canon/version.hpp>

#include "compiler/project.hpp"

namespace {

const std::string add_canon = "add_subdirectory([[" CANON_SOURCE_DIR "]] canon)\n";

struct Package : Project {
  /// Installs a library that links canon's optional targets, and configures a program on that library. `get_canon` is
  /// how the library's project gets canon.
  void check_export(const std::string& get_canon, const std::string& options) {
    const fs::path library = write_project("engine", get_canon + R"(
add_library(engine INTERFACE)
target_link_libraries(engine INTERFACE canon::io canon::compiled canon::playground)
install(TARGETS engine EXPORT engine)
install(EXPORT engine NAMESPACE engine:: DESTINATION share/engine))");
    configure(library, options + " " CANON_PLAYGROUND_PACKAGES);
    cmake("--install " + quote(build) + " --prefix " + quote(directory / "prefix"));

    const fs::path program = write_project("program", R"(
find_package(canon REQUIRED)
include(${CMAKE_PREFIX_PATH}/share/engine/engine.cmake)
add_executable(program main.cpp)
target_link_libraries(program PRIVATE engine::engine)
file(GENERATE OUTPUT definitions CONTENT "$<TARGET_PROPERTY:program,COMPILE_DEFINITIONS>"))");
    write_file(program / "main.cpp", "int main() {}\n");
    build = directory / "program-build";
    configure(program, "-DCMAKE_PREFIX_PATH=" + quote(directory / "prefix") + " " CANON_PLAYGROUND_PACKAGES);
    check_holds(read_file(build / "definitions"), "CANON_COMPILED_KERNELS");
  }
};

}  // namespace

TEST_CASE_METHOD(Package, "a library that links canon's targets is exported along with canon") {
  check_export(add_canon, "-DCANON_INSTALL=ON");
}

TEST_CASE_METHOD(Package, "a project can export canon's targets as its own") {
  configure(write_project("engine", add_canon + R"(
add_library(engine INTERFACE)
target_link_libraries(engine INTERFACE canon::io)
install(TARGETS engine canon_headers canon_io EXPORT engine)
install(EXPORT engine NAMESPACE engine:: DESTINATION share))"),
            CANON_PLAYGROUND_PACKAGES);
  cmake("--install " + quote(build) + " --prefix " + quote(directory / "prefix"));
  check_holds(read_file(directory / "prefix/share/engine.cmake"), R"(INTERFACE_LINK_LIBRARIES "engine::canon_io")");
}

TEST_CASE_METHOD(Package, "a project's warning flags reach neither canon's headers nor its sources") {
  const fs::path source = write_project("strict", "add_compile_options(-Wsign-conversion -Werror)\n" + add_canon + R"(
add_library(strict OBJECT strict.cpp)
target_compile_definitions(strict PRIVATE CANON_COMPILED_KERNELS)
target_link_libraries(strict PRIVATE canon::canon)
file(GENERATE OUTPUT options CONTENT "$<TARGET_PROPERTY:canon_compiled,COMPILE_OPTIONS>"))");
  write_file(source / "strict.cpp", "#include <canon/canon.hpp>\n");
  configure(source, "");
  cmake("--build " + quote(build));
  CHECK(read_file(build / "options").ends_with(";-w"));
}

#ifdef CANON_INSTALLS
TEST_CASE_METHOD(Package, "a library that links the installed package's targets can be exported") {
  check_export("find_package(canon REQUIRED)", install_canon());
}

TEST_CASE_METHOD(Package, "the package has the header's version, and knows its components") {
  const std::string options = install_canon() + " " CANON_PLAYGROUND_PACKAGES;
  const std::string found = configure(write_project("user", R"(
find_package(canon REQUIRED COMPONENTS canon io compiled playground OPTIONAL_COMPONENTS cuda)
message(STATUS "version ${canon_VERSION}, io ${canon_io_FOUND}, cuda ${canon_cuda_FOUND}"))"),
                                      options);
  check_holds(found, canon::detail::join("version ", CANON_VERSION_MAJOR, ".", CANON_VERSION_MINOR, ".",
                                         CANON_VERSION_PATCH, ", io TRUE, cuda FALSE"));

  for (const auto& [component, reason] : {std::pair<std::string, std::string>{"nonsense", "no component nonsense"},
                                          {"cuda", "The component cuda needs the CUDA toolkit"}}) {
    const fs::path source = write_project("user", "find_package(canon REQUIRED COMPONENTS io " + component + ")");
    const Outcome outcome = run_shell(quote(CANON_CMAKE) + " " + configure_arguments(source, options));
    CHECK(outcome.status != 0);
    check_holds(outcome.errors, reason);
  }
}

TEST_CASE_METHOD(Package, "without its libraries, the component text says what it needs") {
  const std::string options = install_canon() + " " CANON_PLAYGROUND_PACKAGES " -DCANON_UTF8PROC_LIBRARY=OFF";
  check_holds(configure(write_project("user", "find_package(canon REQUIRED)"), options), "No canon::text");
  const fs::path source = write_project("user", "find_package(canon REQUIRED COMPONENTS text)");
  const Outcome outcome = run_shell(quote(CANON_CMAKE) + " " + configure_arguments(source, options));
  CHECK(outcome.status != 0);
  check_holds(outcome.errors, "The component text needs PCRE2");
}
#endif

TEST_CASE_METHOD(Package, "join_sources leaves an include under its condition and after its macros") {
  const fs::path source = write_project("joined", "include([[" CANON_SOURCE_DIR R"(/tests/join_sources.cmake]])
set(sources first.cpp conditional.cpp configured.cpp second.cpp)
join_sources(all sources)
add_library(joined OBJECT ${sources})
target_include_directories(joined PRIVATE .))");
  write_file(source / "first.cpp", "#include <cstddef>\nstd::size_t value;\n");
  write_file(source / "second.cpp", "#include <cstddef>\n#ifdef NEVER\n#endif\nstd::size_t value;\n");
  write_file(source / "conditional.cpp", "#ifdef NEVER\n#include <absent.h>\n#endif\n");
  write_file(source / "configured.cpp", "#define SETTING 1\n#include <needs_setting.h>\n");
  write_file(source / "needs_setting.h", "static_assert(SETTING);\n");
  configure(source, "");
  cmake("--build " + quote(build));
  const std::string joined = read_file(build / "all.cpp");
  for (const char* name : {"first.cpp", "second.cpp"}) check_holds(joined, name);
}

TEST_CASE_METHOD(Package, "cuBLAS comes from Python's packages if the toolkit has none") {
  // A library with cuBLAS's names and place, and a python3 that knows where it is.
  const fs::path package = directory / "nvidia/cu13";
  for (const fs::path& folder : {package / "include", package / "lib", directory / "bin"})
    fs::create_directories(folder);
  write_file(package / "include/cublas_v2.h", "int from_python();\n");
  write_file(package / "library.cpp", "int from_python() { return 42; }\n");
  succeed(CANON_COMPILE " -shared -fPIC -Wl,-soname,libcublas.so.13 " + quote(package / "library.cpp") + " -o " +
          quote(package / "lib/libcublas.so.13"));
  write_file(directory / "bin/python3", "#!/bin/sh\nprintf %s " + quote(directory / "nvidia") + "\n");
  fs::permissions(directory / "bin/python3", fs::perms::owner_all);

  const fs::path source = write_project("user", R"(
set(CUDAToolkit_VERSION_MAJOR 13)
set(CUDAToolkit_INCLUDE_DIRS ${PROJECT_SOURCE_DIR})
include([[)" CANON_SOURCE_DIR R"(/cmake/PythonCublas.cmake]])
add_executable(user main.cpp)
target_link_libraries(user PRIVATE CUDA::cublas))");
  write_file(source / "main.cpp", "#include <cublas_v2.h>\nint main() { return from_python(); }\n");
  succeed("PATH=" + quote(directory / "bin") + ":$PATH " + quote(CANON_CMAKE) + " " + configure_arguments(source, ""));
  cmake("--build " + quote(build));
  CHECK(run_shell(quote(build / "user")).status == 42);
}
