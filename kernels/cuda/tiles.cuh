// The gather along a route: asynchronous copies into a ring of tiles in shared memory.
//
// Whatever lies past the last step, channel or state is staged as delta = -inf and zeros. Such
// a step has size 0 and decay 1, so it changes nothing, and the arithmetic needs no masks.
#pragma once

#include "projection.cuh"

namespace {

enum class Pass { kSummary, kOutput, kGradientSummary, kGradients };

__host__ __device__ constexpr bool is_backward(Pass pass) {
  return pass == Pass::kGradientSummary || pass == Pass::kGradients;
}

// One value for each step and channel.
template <class Format, bool Present = true>
struct alignas(kCopyBytes) ChannelRows {
  using Stored = typename Format::Stored;

  // The padding spreads the copies of four steps over all the banks.
  Stored values[kTileSteps][kWarpSize + 2 * kCopyBytes / sizeof(Stored)];

  SCAN_METHOD Pair read(int t) const { return Format::widen(values[t][threadIdx.x]); }
  SCAN_METHOD void* own_row() { return values[own_step()] + own_team() * kTeamSize; }
};

template <class Format>
struct ChannelRows<Format, false> {};

template <int States>
struct alignas(States == 1 ? 8 : 16) Factors {
  float B[States], C[States];
};

// The states at the start of a tile, and the sum of the steps that led to them.
template <int States, bool Present>
struct Checkpoint {
  Pair rows[States + 1][kWarpSize];
};

template <int States>
struct Checkpoint<States, false> {};

template <class Format, class Band, Pass pass>
struct Tile {
  // A tile of gradients takes long enough to hide the next one's fetch by itself.
  static constexpr int kRing = pass == Pass::kGradients ? 2 : 3;

  ChannelRows<Format> u, delta;
  ChannelRows<typename Format::Output, is_backward(pass)> grad_y;
  Factors<Band::kStates> team_factors[kTileSteps][2];
  alignas(16) int32_t team_tokens[2][kTileSteps];
  Checkpoint<Band::kStates, pass == Pass::kGradients> checkpoint;

  SCAN_METHOD int token(int t) const { return team_tokens[own_team()][t]; }
  SCAN_METHOD Factors<Band::kStates> factors(int t) const { return team_factors[t][own_team()]; }
  SCAN_METHOD Step<Band> step(const Lane<Band>& lane, int t) const {
    return {lane, u.read(t), delta.read(t)};
  }
};

template <class Tile>
constexpr int kRingBytes = Tile::kRing * sizeof(Tile);

// A team's `Width` elements of each token of a tensor. The two sides take alternate pieces.
template <int ElementBytes, int Width, int PieceBytes>
class Source {
 public:
  // `first` is the offset of the team's elements in token 0, of which `present` exist.
  SCAN_METHOD Source(const void* tensor, int64_t first, int64_t token_stride, int present)
      : start(pinned((uintptr_t)tensor + first * ElementBytes + own_side() * PieceBytes)),
        stride(token_stride * ElementBytes),
        bytes_left(min(present, Width) * ElementBytes - (int)own_side() * PieceBytes) {}

  // With `Full`, the token and all of the elements exist.
  template <bool Full>
  SCAN_METHOD void fetch(void* row, int token, uint32_t padding = 0) const {
    const char* from = (const char*)(start + (unsigned)token * stride);
    char* to = (char*)row + own_side() * PieceBytes;
#pragma unroll
    for (int at = 0; at < kRowBytes; at += 2 * PieceBytes) {
      if (at + PieceBytes == kRowBytes && own_side() == 1) break;
      if (Full || (token >= 0 && at < bytes_left))
        copy_async<PieceBytes>(to + at, from + at);
      else if constexpr (PieceBytes == sizeof(uint4))
        *(uint4*)(to + at) = {padding, padding, padding, padding};
      else
        *(uint32_t*)(to + at) = padding;
    }
  }

  // The first `bytes` of an existing token, however many elements the team has.
  SCAN_METHOD void fetch_start(void* row, int token, int bytes) const {
    const char* from = (const char*)(start + (unsigned)token * stride);
    const int side = own_side() * PieceBytes;
#pragma unroll 1
    for (int at = 0; at + side < bytes; at += 2 * PieceBytes)
      copy_async<PieceBytes>((char*)row + side + at, from + at);
  }

 private:
  static constexpr int kRowBytes = Width * ElementBytes;

  uintptr_t start;
  uint64_t stride;
  int bytes_left;
};

// Everything about a thread's copies that does not depend on the token.
template <class Format, class Band, Pass pass>
class Gather {
 public:
  SCAN_METHOD Gather(const Job& job, const Lane<Band>& lane)
      : u(job.p.u, in_grid(job.p, lane), job.p.channels, lane.team_channels),
        delta(job.p.delta.data, on_route(job.p.delta, lane) + (job.p.rank ? 0 : lane.team_channel),
              job.p.delta.token_stride, lane.team_channels),
        grad_y(job.grad.y, in_grid(job.p, lane), job.p.channels, lane.team_channels),
        B(factor(job.p.B, lane)),
        C(factor(job.p.C, lane)),
        is_full(lane.team_channels >= kTeamChannels && lane.team_states >= Band::kStates) {}

  // Starts this thread's copies. A negative `token` stands for a step of padding.
  // With a low rank, `delta` is that of Workspace::staged, and goes to `low_rank`.
  SCAN_METHOD void fetch(Tile<Format, Band, pass>& tile, int token, void* low_rank,
                         int rank) const {
    if (own_side() == 0) tile.team_tokens[own_team()][own_step()] = token;
    if (is_full && token >= 0)
      fetch_rows<true>(tile, token, rank);
    else
      fetch_rows<false>(tile, token, rank);
    if (rank && token >= 0) delta.fetch_start(low_rank, token, rank * sizeof(float));
  }

 private:
  template <bool Full>
  SCAN_METHOD void fetch_rows(Tile<Format, Band, pass>& tile, int token, int rank) const {
    Factors<Band::kStates>& factors = tile.team_factors[own_step()][own_team()];
    u.template fetch<Full>(tile.u.own_row(), token);
    if (!rank) delta.template fetch<Full>(tile.delta.own_row(), token, Format::kMinusInfinity);
    if constexpr (is_backward(pass)) grad_y.template fetch<Full>(tile.grad_y.own_row(), token);
    B.template fetch<Full>(factors.B, token);
    if constexpr (pass != Pass::kSummary) C.template fetch<Full>(factors.C, token);
  }

  template <class Of>
  using ChannelSource = Source<sizeof(typename Of::Stored) / 2, kTeamChannels, kCopyBytes>;
  using FactorSource = Source<sizeof(float), Band::kStates, sizeof(float)>;

  SCAN_INLINE int64_t in_grid(const ScanProblem& p, const Lane<Band>& lane) {
    return lane.image * p.length * p.channels + lane.team_channel;
  }
  SCAN_INLINE int64_t on_route(const RoutedTensor& x, const Lane<Band>& lane) {
    return lane.image * x.batch_stride + lane.route * x.route_stride;
  }
  SCAN_INLINE FactorSource factor(const RoutedTensor& x, const Lane<Band>& lane) {
    return {x.data, on_route(x, lane) + lane.first_state, x.token_stride, lane.team_states};
  }

  ChannelSource<Format> u, delta;
  ChannelSource<typename Format::Output> grad_y;
  FactorSource B, C;
  bool is_full;
};

// Where the checkpoint of a chunk's tile is kept. Each chunk may add one ragged tile.
SCAN_INLINE int64_t checkpoint_index(int chunk, unsigned first_step) {
  return chunk + first_step / kTileSteps;
}

// Calls visit(tile, first step, number of steps) for the tiles of steps [start, stop), while
// the following ones are on their way. Pass::kGradients visits the last tile first.
// The kernel's own shared memory takes `OwnBytes`, and starts with the ring.
template <class Format, class Band, Pass pass, int OwnBytes = kRingBytes<Tile<Format, Band, pass>>,
          class Visit>
SCAN_INLINE void walk_tiles(const Job& job, const Lane<Band>& lane, int start, int stop,
                            Visit visit) {
  using Staged = Tile<Format, Band, pass>;
  constexpr int kAhead = Staged::kRing - 1;
  Staged* ring = (Staged*)shared_memory;
  const Gather<Format, Band, pass> gather(job, lane);
  const StepProjection projection{shared_memory + OwnBytes, job.plan.staged_rank};
  projection.load_weights(job.p, lane);
  const int32_t* route = job.p.order + lane.route * job.p.length;
  const int tiles = (unsigned)(stop - start + kTileSteps - 1) / kTileSteps;

  auto first_step = [&](int turn) {
    return start + kTileSteps * (pass == Pass::kGradients ? tiles - 1 - turn : turn);
  };
  auto token_of = [&](int turn) {
    const int step = first_step(turn) + (int)own_step();
    return turn < tiles && step < stop ? route[step] : -1;
  };

  int token = token_of(0);  // read a turn early, so that no copy waits for its address
  int free_place = 0;
#pragma unroll 1
  for (int turn = -kAhead; turn < tiles; ++turn) {
    wait_for_copies<kAhead - 1>();
    __syncwarp();  // this turn's tile is complete, and the last turn's is free
    if (const int coming = turn + kAhead; coming < tiles) {
      Staged& tile = ring[free_place];
      gather.fetch(tile, token, projection.row(free_place, own_step()), projection.rank);
      token = token_of(coming + 1);
      if constexpr (pass == Pass::kGradients) {
        const Pair* saved = lane.template rows<Band::kStates + 1>(
            job, job.work.checkpoints, checkpoint_index(lane.chunk, first_step(coming)));
#pragma unroll
        for (int row = 0; row <= Band::kStates; ++row)
          copy_async<sizeof(Pair)>(&tile.checkpoint.rows[row][threadIdx.x],
                                   saved + row * kWarpSize);
      }
    }
    commit_copies();
    free_place = free_place == kAhead ? 0 : free_place + 1;  // once its tile is visited
    if (turn >= 0) {
      const int first = first_step(turn), steps = min(stop - first, kTileSteps);
      if (projection.rank) projection.expand<Format>(free_place, steps, ring[free_place].delta);
      visit(ring[free_place], first, steps);
    }
  }
}

}  // namespace
