# The job ./run gpu. A card is often lent for minutes, so the job is a list of stages in order of their value. Each has
# a time limit and writes its output as it comes, and none stops the others.
# shellcheck shell=bash disable=SC2154

# Each stage's limit, as a percentage of the whole time. They sum to more than 100, since most end long before it.
declare -A gpu_shares=([configure]=15 [peers]=30 [build-tests]=75 [tests]=20 [build-timings]=40 [time-canon]=20
  [time-kernels]=20 [time-block]=10 [time-training]=10 [full-grid]=20 [peer-models]=35
  [build-torch]=20 [torch-tests]=25 [time-torch]=15 [memcheck]=15 [racecheck]=15)

gpu_usage() {
  cat <<'END'
usage: ./run gpu [TABLE] [OPTIONS]

  TABLE                  also copy the timings and their comparison with the peers' here, if all of ours ran
  --output DIRECTORY     where the summary, the table and the logs go; by default build/gpu
  --seconds N            the time for the whole job; 570 with --output, and otherwise 7200
  --limit STAGE=SECONDS  one stage's limit, in place of its share of the whole; 0 leaves it out
  --emulator             rehearse with the emulator in place of the card; its timings mean nothing

The stages are configure, peers, build-tests, tests, build-timings, time-canon, time-kernels, time-block,
time-training, peer-models, build-torch, torch-tests, time-torch, memcheck, full-grid and racecheck.
END
}

gpu_refuse() {
  say "$1"
  gpu_usage >&2
  exit 2
}

gpu_read_arguments() {
  table='' output='' seconds='' emulated=false
  declare -gA limits=()
  while (($# > 0)); do
    case $1 in
      --output | --seconds | --limit) (($# > 1)) || gpu_refuse "$1 needs a value" ;;&
      --output) output=$(realpath -m "$2") && shift ;;
      --seconds)
        [[ $2 =~ ^[1-9][0-9]*$ ]] || gpu_refuse "--seconds $2: not a positive whole number"
        seconds=$2 && shift
        ;;
      --limit)
        [[ $2 =~ ^([a-z-]+)=(0|[1-9][0-9]*)$ && -n ${gpu_shares[${BASH_REMATCH[1]}]:-} ]] ||
          gpu_refuse "--limit $2: not a stage and its seconds"
        limits[${2%=*}]=${2#*=} && shift
        ;;
      --emulator) emulated=true ;;
      -h | --help) gpu_usage && exit ;;
      -*) gpu_refuse "there is no option $1" ;;
      *)
        [[ -z $table ]] || gpu_refuse "$1: there is only one TABLE"
        table=$(realpath -m "$1")
        ;;
    esac
    shift
  done
  if [[ -n $output ]]; then seconds=${seconds:-570}; else seconds=${seconds:-7200}; fi
}

# gpu_report STAGE OUTCOME
gpu_report() { printf '%-14s %s\n' "$1" "$2" | tee -a "$output/summary.txt"; }

# `timeout` gives a stage a process group of its own, which an interrupt from the terminal does not reach.
gpu_stop_stages_on_signal() {
  # shellcheck disable=SC2046
  trap 'kill $(jobs -p) 2>/dev/null; wait; exit 130' INT TERM
}

# gpu_stage STAGE LOG COMMAND...
gpu_stage() {
  local stage=$1 log=$2 left=$((seconds - SECONDS)) status=0 spent
  local limit=${limits[$stage]:-$(((seconds * ${gpu_shares[$stage]} + 99) / 100))}
  shift 2
  if ((limit == 0)); then gpu_report "$stage" "left out" && return; fi
  if ((left <= 0)); then gpu_report "$stage" "FAILED: no time was left" && return; fi
  if ! have "$1"; then gpu_report "$stage" "FAILED: there is no ${1#"$root/"}" && return; fi
  if ((limit > left)); then limit=$left; fi

  gpu_stop_stages_on_signal
  say "$stage: started, with a limit of $limit s"
  echo "== $stage" >>"$output/$log"
  local TIMEFORMAT='%0R s; CPU %0U s user, %0S s system' times=$work/$stage.time
  { time {
    timeout --kill-after=5 "$limit" "$@" >>"$output/$log" 2>&1 &
    wait $! || status=$?
  }; } 2>"$times"
  spent=$(tail -n 1 "$times")
  if ((status == 0)); then
    gpu_report "$stage" "passed in $spent"
  elif ((${spent%% *} + 1 >= limit && (status == 124 || status == 137))); then
    gpu_report "$stage" "FAILED: stopped at its limit of $limit s; see $log"
  else
    gpu_report "$stage" "FAILED with status $status in $spent; see $log"
  fi
}

# gpu_build STAGE PROGRAM...
gpu_build() {
  local stage=$1 programs=("${@:2}") keep_going=(-k)
  if [[ -f $work/build.ninja ]]; then keep_going+=(0); fi
  # If the build fails, no later stage may run a program that is left from other sources.
  if [[ ${limits[$stage]:-} != 0 ]]; then rm -f "${programs[@]/#/$work/}"; fi
  gpu_stage "$stage" build.log cmake --build "$work" --parallel "$jobs" --target "${programs[@]}" -- "${keep_going[@]}"
}

# gpu_ctest STAGE OPTION...
gpu_ctest() {
  # One kernel that hangs must leave time for the other tests.
  gpu_stage "$1" tests.log ctest --test-dir "$work" -L "^$backend\$" --output-on-failure --no-tests=error \
    --parallel $((jobs < 8 ? jobs : 8)) --timeout $(((seconds + 7) / 8)) "${@:2}"
}

# gpu_peers STAGE PART
gpu_peers() {
  local options=("$2" --figures "$figures")
  if $emulated; then options+=(--smoke); fi
  if torch_directory python3 &>/dev/null; then
    gpu_stage "$1" results.txt python3 -u "$root/benchmarks/peers/gpu.py" "${options[@]}"
  else
    gpu_report "$1" "left out: python3 has no PyTorch"
  fi
}

# Builds the module canon_layers for python3's PyTorch, tests its operators on the card, and times them.
gpu_torch() {
  local stage torch_dir tests=$root/pytorch/tests
  if ! torch_dir=$(torch_directory python3 2>/dev/null); then
    for stage in build-torch torch-tests time-torch; do gpu_report $stage "left out: python3 has no PyTorch"; done
    return
  fi
  # A PyTorch that is too old fails here, and so does not stop the other stages' configuring.
  if [[ ${limits[build-torch]:-} != 0 ]]; then rm -rf "$work/python"; fi
  # shellcheck disable=SC2016
  gpu_stage build-torch build.log "$BASH" -c 'cmake "${@:3}" "$1" && cmake --build "$1" --parallel "$2" --target canon_layers' \
    - "$work" "$jobs" -DCANON_TORCH_DIR="$torch_dir" -DCANON_TORCH_EMULATED="$emulated"
  local -x PYTHONPATH=$work/python:$deps/offline/python${PYTHONPATH:+:$PYTHONPATH} CANON_TEST_BACKEND=cuda
  if $emulated; then CANON_TEST_BACKEND=emulator; fi
  gpu_stage torch-tests tests.log python3 -m pytest -q "$tests"/test_{functional,causal_conv1d,modules,delta_rule,operators}.py
  gpu_peers time-torch operators
}

# gpu_timings STAGE FILTER
gpu_timings() {
  local options=("--benchmark_filter=$2" --figures "$figures")
  if $emulated; then options+=(--smoke); fi
  gpu_stage "$1" results.txt "$work/bench_$backend" "${options[@]}"
}

# Puts our timings beside the peers', as far as both have got.
gpu_compare() {
  if have python3; then
    python3 "$root/benchmarks/peers/gpu_table.py" "$figures" >"$output/comparison.txt" ||
      gpu_report comparison FAILED
  else
    echo "there is no python3, so every peer is missing" >"$output/comparison.txt"
  fi
}

# gpu_sanitize TOOL. The emulator cannot run under the sanitizer, so a rehearsal runs the same tests without it.
gpu_sanitize() {
  # Some tests make a call fail on purpose, which is no fault of memory.
  local sanitizer=(compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no --print-limit 50)
  if $emulated; then
    sanitizer=()
  elif ! have compute-sanitizer; then
    gpu_report "$1" "left out: there is no compute-sanitizer" && return
  fi
  local files=(kernels canon elementwise decoding attention scan experts) tags
  printf -v tags '[#%s_test],' "${files[@]}"
  gpu_stage "$1" sanitizer.log "${sanitizer[@]}" "$work/${backend}_tests" --durations yes --filenames-as-tags \
    "${tags%,}"
}

gpu_stages() {
  local canon='^(roof|canon|norm_canon)' example=embed_cuda
  if $emulated; then example=embed_simt; fi
  export CANON_REQUIRE_CARD=1
  gpu_stop_stages_on_signal

  # A build leaves the card idle, so each has a stage beside it. Two stages never share the card.
  gpu_peers peers kernels &
  gpu_build build-tests "${backend}_tests" "$example"
  wait
  gpu_build build-timings "bench_$backend" &
  # The emulator's own tests have a comma and a thread order at the end of their names.
  gpu_ctest tests -E 'full grid: |benchmarks run|, (forward|reverse|random)$'
  wait
  gpu_timings time-canon "$canon"
  gpu_timings time-kernels "-$canon|^llama_block|^training_step"
  gpu_timings time-block '^llama_block'
  gpu_timings time-training '^training_step'
  gpu_peers peer-models models
  gpu_torch
  gpu_compare
  gpu_sanitize memcheck
  gpu_ctest full-grid -R 'full grid: '
  gpu_sanitize racecheck
}

gpu() {
  local preset=gpu backend=gpu card capability architectures=90
  gpu_read_arguments "$@"
  if $emulated; then preset=gpu-emulator backend=simt; fi
  local work=$root/build/$preset
  local figures=$work/figures.tsv
  output=${output:-$work}
  mkdir -p "$work" "$output"
  rm -f "$output"/{summary.txt,results.txt,comparison.txt,build.log,tests.log,sanitizer.log}
  : >"$figures"

  if [[ ! -d $deps/offline ]]; then
    say ".deps/offline is missing. git ignores it, so run ./run gpu-deps where there is a network," \
      "and bring that folder with the sources. Trying to fill it here." 2>&1 | tee "$output/summary.txt" >&2
    need_offline_libraries
  fi

  if $emulated; then
    card="the emulator, whose timings mean nothing"
  elif card=$(timeout 20 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>&1) &&
    capability=$(timeout 20 nvidia-smi --query-gpu=compute_cap --format=csv,noheader); then
    architectures=$(sort -u <<<"${capability//./}" | sed 's/$/-real/' | paste -sd ';')
  else
    card="none that nvidia-smi can see, so building for sm_$architectures"
  fi
  gpu_report card "$card"
  echo "$card" >"$output/results.txt"

  if [[ ! -f $work/CMakeCache.txt ]] && have ninja; then export CMAKE_GENERATOR=Ninja; fi
  gpu_stage configure build.log cmake -S "$root" --preset "$preset" -DCANON_WERROR="${CI:-OFF}" \
    -DCMAKE_PREFIX_PATH="$deps/offline/usr" -DCANON_TORCH_DIR= -DCMAKE_CUDA_ARCHITECTURES="$architectures"
  if grep -q '^configure  *FAILED' "$output/summary.txt"; then
    tail -n 20 "$output/build.log" >&2
    gpu_peers peers kernels
    gpu_peers peer-models models
    gpu_compare
  else
    gpu_stages
  fi

  cat "$output"/{results,summary,comparison}.txt
  say "the summary, the table and the logs are in $output"
  if [[ -n $table && $table != "$output"/@(results|comparison).txt ]] &&
    (($(grep -cE '^time-(canon|kernels|block|training) +passed' "$output/summary.txt") == 4)); then
    cat "$output"/{results,comparison}.txt >"$table"
    say "wrote $table"
  fi
  ! grep -q FAILED "$output/summary.txt"
}
