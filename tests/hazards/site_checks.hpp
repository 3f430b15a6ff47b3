// Canon layers on their own, with values that can be checked by hand.
#pragma once

#include "models.hpp"

namespace hazards {

using Values = std::vector<float>;

/// Equal channels, whose output digits show which input each tap met.
template <class Device>
class Digits {
 public:
  Digits(const Device& device, Index channels)
      : device_(device), channels_(channels), taps_(spread({1000, 100, 10, 1})),
        list_{{.layer = 2, .site = At::C, .taps = taps_.view()}},
        memory_(device, CanonSites<float, Device>::memory_needed(device, list_, {.batch = 2})),
        sites(device, list_, {.batch = 2, .memory = memory_.span()}) {}

  detail::DeviceMatrix<float, Device> spread(const Values& values, Index gap = 0) const {
    Matrix<float> host(std::ssize(values), channels_);
    for (Index r = 0; r < std::ssize(values); ++r) std::fill_n(host.view().row(r), channels_, values[r]);
    return {device_, host.view(), gap};
  }
  static Values last_channel(const detail::DeviceMatrix<float, Device>& matrix) {
    const Matrix<double> host = matrix.download();
    Values values;
    for (Index r = 0; r < host.view().rows; ++r)
      values.push_back(static_cast<float>(host.view()(r, host.view().cols - 1)));
    return values;
  }

  View<const float> taps() const { return taps_.view(); }

  Values operator()(const Values& x, const Indices& offsets = {}, const Indices& slots = {}, Status* status = nullptr) {
    const detail::DeviceMatrix<float, Device> in = spread(x);
    const detail::DeviceMatrix<float, Device> out = spread(Values(x.size()));
    const auto whole = [&](View<float> view) { return View<float>{view.data, view.rows, channels_}; };
    sites.forward(2, At::C, whole(in.view()), whole(out.view()), {offsets, slots}, status);
    return last_channel(out);
  }

 private:
  Device device_;
  Index channels_;
  detail::DeviceMatrix<float, Device> taps_;
  std::vector<CanonTaps<float>> list_;
  Dirty<Device> memory_;

 public:
  CanonSites<float, Device> sites;
};

template <class Device>
void check_site_lifetime(const Device& device, Index channels) {
  CAPTURE(channels);
  Digits w(device, channels);
  CHECK(w({1, 2}) == Values{2, 14});
  CHECK(w({}).empty());
  CHECK(w({3, 4, 5}) == Values{126, 1238, 2350});

  w({1, nan_value, 3});
  w.sites.reset(0);
  CHECK(w({7}) == Values{14});

  w.sites.reset();
  w({1, 2, 3});
  Bytes snapshot(w.sites.snapshot_bytes());
  w.sites.save(0, snapshot);
  w({8, 8});
  w.sites.restore(0, snapshot);
  CHECK(w({4, 7}, {0, 1, 2}) == Values{1238, 14});
  w.sites.reorder(Indices{1, 0});
  CHECK(w({0, 5}, {0, 1, 2}) == Values{70, 2350});
  w.sites.copy(1, 0);
  CHECK(w({0}) == Values{3450});

  w.sites.reset();
  CHECK(w({1, 2, 3, 4, 5}, {0, 2, 5}, {no_slot, no_slot}) == Values{2, 14, 6, 38, 350});
  const Values padded =
      w({nan_value, 1, 2, nan_value, nan_value, 6, nan_value}, {0, 1, 3, 5, 6, 7}, {no_slot, 1, no_slot, 0, no_slot});
  CHECK(Values{padded[1], padded[2], padded[5]} == Values{2, 14, 12});

  CHECK_REFUSED("offsets fall from 3 to 2", w({1, 2}, {0, 3, 2}, {}, status));
  CHECK_REFUSED("slot 1 is named twice", w({1, 2}, {0, 1, 2}, {1, 1}, status));
  CHECK_REFUSED("6 sequences, but at most 5", w({1}, {0, 1, 1, 1, 1, 1, 1}, Indices(6, no_slot), status));
  const detail::DeviceMatrix<float, Device> x = w.spread({1, 2});
  const View<float> wide{x.view().data, 1, 2 * channels};
  CHECK_REFUSED("layer 2 has no Canon-A", w.sites.forward(2, At::A, x.view(), x.view(), {}, status));
  CHECK_REFUSED("channels, but Canon-C of layer 2 has", w.sites.forward(2, At::C, wide, wide, {}, status));
  CHECK_REFUSED("y overlaps x", w.sites.forward(2, At::C, x.view(), x.view(), {}, status));
  CHECK_REFUSED("y is [0, 0]", w.sites.forward(2, At::C, x.view(), {}, {}, status));
  CHECK(w({3}, {}, {1}) == Values{126});
}

/// Each site that canon_taps finds gives, in two calls, what that layer's own tensors give in one.
template <class Device>
void check_model_sites(const Device& device) {
  const auto weights = lively_weights<float>(every_mixer().layout(), {}, device);
  auto on_cpu = lively_weights<float>(every_mixer().layout());
  const std::vector<CanonTaps<float>> taps = canon_taps(every_mixer(), weights);
  CanonSites sites(device, taps);
  std::string places;
  for (const CanonTaps<float>& own : taps) {
    const std::string letter = to_string(own.site);
    places += detail::join(own.layer, letter);
    const std::string name = detail::join("model.layers.", own.layer, letter == "B" ? ".self_attn" : "",
                                          letter == "D" ? ".mlp" : "", ".canon", letter);
    const bool is_modified = own.layer == 6;
    const Matrix<float> host = random_rows(7, sites.width(own.layer, own.site));
    Matrix<float> expected = host;
    Cpu{}.run(op::CanonForward<float>{.x = host.view(),
                                      .taps = on_cpu.writable(name + ".weight"),
                                      .y = expected.view(),
                                      .bias = is_modified ? on_cpu.writable(name + ".bias") : View<float>{},
                                      .residual = !is_modified,
                                      .silu = is_modified});
    const detail::DeviceMatrix<float, Device> x(device, host.view());
    const detail::DeviceMatrix<float, Device> y(device, host.view());
    sites.forward(own.layer, own.site, x.view().row_range(0, 6), y.view().row_range(0, 6), {});
    sites.forward(own.layer, own.site, x.view().row_range(6, 1), y.view().row_range(6, 1), {});
    CHECK(difference(y.download().view(), expected.view()) < 1e-5);
  }
  CHECK(places == "0A0B0C0D1A1B1C3A3B4B6A6B6C6D");
  CHECK(sites.width(1, At::D) == 0);
}

}  // namespace hazards
