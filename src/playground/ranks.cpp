#include "playground/ranks.hpp"

#include <algorithm>
#include <canon/core/error.hpp>
#include <cstdlib>
#include <limits>
#include <numeric>

#ifdef CANON_HAS_MPI
#include <mpi.h>
#endif

namespace canon::detail::playground {
namespace {

/// What a launcher has told this process.
struct Launch {
  const char* variable = nullptr;  ///< The one that says so. Null without a launcher.
  Index fewest_processes = 1;

  /// Open MPI's mpirun sets the first variable. MPICH's, Intel's, MVAPICH's and Slurm's srun set one of the others.
  static Launch find() {
    for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"}) {
      const char* size = std::getenv(name);
      if (size == nullptr) continue;
      if (std::string_view(size) == "1") return {};
      return {.variable = name, .fewest_processes = std::strtol(size, nullptr, 10)};
    }
    const char* rank = std::getenv("PMIX_RANK");
    if (rank == nullptr) return {};
    return {.variable = "PMIX_RANK", .fewest_processes = std::strtol(rank, nullptr, 10) + 1};
  }
};

}  // namespace

#ifdef CANON_HAS_MPI

namespace {

/// MPI counts in int. Its default handler ends the job on any error, so there is no status to check.
template <class T>
void in_pieces(std::span<T> values, const auto& call) {
  constexpr std::size_t most = std::size_t{1} << 28;
  for (std::size_t at = 0; at < values.size(); at += most)
    call(values.data() + at, static_cast<int>(std::min(most, values.size() - at)));
}

template <class T>
void sum_all(std::span<T> values, MPI_Datatype type) {
  in_pieces(values, [&](T* data, int size) { MPI_Allreduce(MPI_IN_PLACE, data, size, type, MPI_SUM, MPI_COMM_WORLD); });
}

}  // namespace

Ranks Ranks::launched() {
  Ranks ranks;
  const Launch launch = Launch::find();
  if (launch.variable == nullptr) return ranks;
  int provided = 0;
  require(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided) == MPI_SUCCESS, "MPI cannot start");
  ranks.started_ = true;
  MPI_Comm_rank(MPI_COMM_WORLD, &ranks.rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks.count_);
  if (ranks.count_ < launch.fewest_processes) {  // MPI takes a launcher that it does not know for none at all.
    ranks.finish();
    fail(launch.variable, " says that a launcher started ", launch.fewest_processes,
         " or more processes, but MPI finds ", ranks.count_,
         "; use the launcher of the MPI that this program was built with");
  }
  MPI_Comm local{};
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local);
  MPI_Comm_rank(local, &ranks.local_rank_);
  MPI_Comm_size(local, &ranks.local_count_);
  MPI_Comm_free(&local);
  return ranks;
}

void Ranks::finish() const {
  if (started_) MPI_Finalize();
}

void Ranks::sum(std::span<float> values) const {
  if (started_) sum_all(values, MPI_FLOAT);
}

void Ranks::sum(std::span<double> values) const {
  if (started_) sum_all(values, MPI_DOUBLE);
}

std::vector<Token> Ranks::gather(std::span<const Token> values) const {
  if (!started_) return {values.begin(), values.end()};
  const auto local_count = static_cast<int>(values.size());
  std::vector<int> counts(count_);
  std::vector<int> starts(count_);
  MPI_Allgather(&local_count, 1, MPI_INT, counts.data(), 1, MPI_INT, MPI_COMM_WORLD);
  const Index total = std::accumulate(counts.begin(), counts.end(), Index{0});
  require(total <= std::numeric_limits<int>::max(), "MPI cannot gather ", total, " values");
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::vector<Token> all(total);
  MPI_Allgatherv(values.data(), local_count, MPI_INT32_T, all.data(), counts.data(), starts.data(), MPI_INT32_T,
                 MPI_COMM_WORLD);
  return all;
}

void Ranks::broadcast(std::string& bytes, Index from) const {
  if (!started_) return;
  const auto root = static_cast<int>(from);
  std::uint64_t length = bytes.size();
  MPI_Bcast(&length, 1, MPI_UINT64_T, root, MPI_COMM_WORLD);
  bytes.resize(length);
  in_pieces(std::span(bytes), [&](char* data, int size) { MPI_Bcast(data, size, MPI_CHAR, root, MPI_COMM_WORLD); });
}

#else

Ranks Ranks::launched() {
  require(Launch::find().variable == nullptr, "this program was started by an MPI launcher, but was built without MPI");
  return {};
}
void Ranks::finish() const {}
void Ranks::sum(std::span<float> /*values*/) const {}
void Ranks::sum(std::span<double> /*values*/) const {}
std::vector<Token> Ranks::gather(std::span<const Token> values) const { return {values.begin(), values.end()}; }
void Ranks::broadcast(std::string& /*bytes*/, Index /*from*/) const {}

#endif

}  // namespace canon::detail::playground
