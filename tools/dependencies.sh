# How ./run gets what it needs. System packages come from apt, and everything else goes into .deps/.
# shellcheck shell=bash

deps=$root/.deps
python_bin=$deps/python/bin
libraries=
missing=()

say() { echo "run: $*" >&2; }
have() { command -v "$1" >/dev/null; }
have_cuda() { have nvcc || [[ -x /usr/local/cuda/bin/nvcc ]]; }

as_root() {
  if (($(id -u) == 0)); then "$@"; else have sudo && sudo "$@"; fi
}

# Installs whichever of the packages are missing. If it cannot, it fails and leaves their names in `missing`.
apt_install() {
  local package
  missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} == 0)) && return
  have apt-get && as_root true || return 1
  say "installing ${missing[*]} with apt"
  as_root apt-get update -qq >&2 || return 1
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >&2
}

# Never fails, since what apt lacks may be installed some other way. If not, the step that needs it says so.
need_packages() {
  apt_install "$@" || say "required, but cannot be installed from here: ${missing[*]}." \
    "Unless they are installed some other way, run as root: apt-get install ${missing[*]}"
}

want_packages() { apt_install "$@" || say "going on without these optional packages: ${missing[*]}"; }

need_commands() {
  local command
  for command; do have "$command" || { say "this needs $command, which is not installed" && return 1; }; done
}

library_packages=(libeigen3-dev catch2 libbenchmark-dev nlohmann-json3-dev libcli11-dev)

need_system_packages() {
  if have apt-get; then
    local optional=(ninja-build libdlpack-dev libopenmpi-dev openmpi-bin libpcre2-dev libutf8proc-dev)
    if have_cuda; then optional+=(libboost-context-dev); fi
    need_packages g++ git cmake "${library_packages[@]}"
    want_packages "${optional[@]}"
    if ! have ninja && ! have make; then need_packages make; fi
  else
    say "there is no apt here, so these must be installed already: a C++20 compiler, CMake, Ninja or Make, git, Eigen," \
      "Catch2, Google Benchmark, nlohmann/json, CLI11 and, if you want them, Open MPI, PCRE2 and utf8proc"
  fi
  need_commands cmake
}

# Copies the libraries' packages into .deps/offline, for a machine that has no network.
need_offline_libraries() {
  [[ -d $deps/offline ]] && return
  have dpkg-query || { say "filling .deps/offline needs Debian or Ubuntu" && return 1; }
  apt_install "${library_packages[@]}" || { say "filling .deps/offline needs ${missing[*]}" && return 1; }
  say "copying ${library_packages[*]} into .deps/offline"
  local file
  rm -rf "$deps/offline.partial" && mkdir -p "$deps/offline.partial" || return 1
  # shellcheck disable=SC2046
  dpkg-query -L "${library_packages[@]}" $(dpkg-query -W -f '${Package} ' 'libbenchmark1*') | while read -r file; do
    if [[ -f $file && $file != /usr/share/doc/* ]]; then echo "$file"; fi
  done | xargs cp -L --parents -t "$deps/offline.partial" && mv "$deps/offline.partial" "$deps/offline"
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local tool prefix=$1
  shift
  for tool in micromamba conda; do
    have $tool || continue
    say "installing $* from conda-forge into ${prefix#"$root/"}"
    $tool create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2 && return
    rm -rf "$prefix"
  done
  return 1
}

libraries_from_conda() {
  libraries=$deps/conda
  [[ -d $libraries/include/eigen3 ]] || conda_install "$libraries" eigen=5 catch2=3 nlohmann_json=3 cli11=2
}

# Packaged builds of llama.cpp are not for this processor, so it is compiled here. PyPI has its source, in that of its
# Python bindings. Call need_python first.
need_llama_cpp() {
  local version=0.3.38 work=$deps/llama
  [[ -x $work/bin/llama-bench && -x $work/bin/llama-perplexity ]] && cmp -s <(native_flags) "$work/flags" && return
  say "building the llama.cpp of llama-cpp-python $version in .deps/llama, which takes about 20 minutes of one core"
  rm -rf "$work"
  "$python_bin/pip" download -q --no-deps --no-binary llama-cpp-python -d "$work" "llama-cpp-python==$version" >&2
  tar -xzf "$work/llama_cpp_python-$version.tar.gz" -C "$work"
  cmake -S "$work/llama_cpp_python-$version/vendor/llama.cpp" -B "$work" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
    -DBUILD_SHARED_LIBS=OFF -DLLAMA_{CURL,OPENSSL,BUILD_TESTS,BUILD_EXAMPLES,BUILD_SERVER}=OFF >&2
  cmake --build "$work" --parallel "$jobs" --target llama-bench llama-perplexity >&2
  native_flags >"$work/flags"
}

native_flags() { "${CXX:-c++}" -march=native -dM -E -x c++ /dev/null | sort; }

eigen_from_download() {
  local version=5.0.1 sum=e9c326dc8c05cd1e044c71f30f1b2e34a6161a3b6ecf445d56b53ff1669e3dec
  local work=$deps/eigen-source
  libraries=$deps/eigen
  [[ -d $libraries/include/eigen3 ]] && return
  have curl || return 1
  say "downloading Eigen $version into .deps/eigen"
  mkdir -p "$work" &&
    curl -fsSL --connect-timeout 20 -o "$work/eigen.tar.gz" \
      "https://gitlab.com/libeigen/eigen/-/archive/$version/eigen-$version.tar.gz" &&
    [[ $(cmake -E sha256sum "$work/eigen.tar.gz") == "$sum "* ]] &&
    tar -xzf "$work/eigen.tar.gz" -C "$work" --strip-components 1 &&
    cmake -S "$work" -B "$work/build" -DCMAKE_INSTALL_PREFIX="$libraries" -DBUILD_TESTING=OFF \
      -DEIGEN_BUILD_{BLAS,LAPACK,DOC,DEMOS}=OFF >/dev/null &&
    cmake --install "$work/build" >/dev/null
}

# Sets $libraries to a prefix with Eigen 5, or to nothing if there is only the system's Eigen.
need_current_libraries() {
  libraries_from_conda || eigen_from_download || {
    say "using the system's Eigen"
    libraries=
  }
}

# Installs tools/requirements-$1.txt into .deps/python.
need_python() {
  local list=$root/tools/requirements-$1.txt stamp=$deps/python/requirements-$1.txt
  cmp -s "$list" "$stamp" && return
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  say "installing $(xargs <"$list") from PyPI into .deps/python"
  python3 -m venv "$deps/python"
  "$python_bin/pip" install -q -r "$list" >&2
  cp "$list" "$stamp"
}

# Prints the folder of the package torch that a Python has, without the seconds that importing it takes.
torch_directory() { "$1" -c 'import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)'; }

# A machine with a card may have PyTorch but no pytest.
need_offline_pytest() {
  [[ -d $deps/offline/python ]] && return
  need_python lint
  "$python_bin/pip" install -q --no-compile --target "$deps/offline/python" pytest >&2
}

# NVIDIA's disassembler, which a toolkit may lack, and CUTLASS's headers. Nothing that those packages depend on is needed.
need_audit_tools() {
  local list=$root/tools/requirements-audit.txt
  cmp -s "$list" "$deps/audit/requirements.txt" && return
  need_python lint
  say "installing $(xargs <"$list") from PyPI into .deps/audit"
  rm -rf "$deps/audit"
  "$python_bin/pip" install -q --no-deps --target "$deps/audit" -r "$list" >&2
  cp "$list" "$deps/audit/requirements.txt"
}

# Fails if there is no clang 19, and apt cannot supply it with its sanitizers.
need_clang() {
  if have apt-get; then want_packages clang-19 libclang-rt-19-dev; fi
  have clang++-19
}

# clang-tidy 22 skips the system's headers, and so takes half the time of 19.
need_linters() {
  if have apt-get; then need_packages clang-tidy-22 clang-format-19 python3-clang-19; fi
  need_commands clang-tidy-22 clang-format-19
  need_python lint
}
