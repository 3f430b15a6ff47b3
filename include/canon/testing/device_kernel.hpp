// Runs a case of cases.hpp on another back end, in any type, and checks it against the CPU in double.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/testing/kernel.hpp>
#include <list>
#include <vector>

namespace canon::detail {

/// A copy of a host matrix in device memory of exactly its size.
template <class T, class Device>
class DeviceMatrix {
 public:
  /// With a `gap`, rows lie that many elements apart and the first is misaligned.
  template <class U>
  DeviceMatrix(const Device& device, View<U> host, Index gap = 0) : device_(device) {
    if (host.size() == 0) return;
    const Index start = gap > 0 ? 1 : 0;
    all_ = {nullptr, 1, start + host.rows * (host.cols + gap) - gap};
    memory_ = Device::allocate(all_.cols * detail::bytes_of<T>);
    all_.data = reinterpret_cast<T*>(memory_.get());
    view_ = {all_.data + start, host.rows, host.cols, host.cols + gap};
    std::vector<T> values(all_.cols, T(guard));
    for (Index r = 0; r < host.rows; ++r) {
      std::transform(host.row(r), host.row(r) + host.cols, &values[start + r * view_.stride],
                     [](auto value) { return T(static_cast<float>(value)); });
    }
    device.upload(all_, {values.data(), 1, all_.cols});
  }

  View<T> view() const { return view_; }

  /// Raises an Error if anything was written between the rows.
  testing::Matrix<double> download() const {
    std::vector<T> values(all_.cols);
    device_.download(View<T>{values.data(), all_.rows, all_.cols}, all_);
    const Index start = view_.data - all_.data;
    for (Index i = 0; i < all_.cols; ++i) {
      require((i >= start && (i - start) % view_.stride < view_.cols) || values[i] == T(guard),
              "a kernel wrote between rows");
    }
    return testing::Matrix<double>(View<T>{values.data() + start, view_.rows, view_.cols, view_.stride});
  }

 private:
  static constexpr float guard = 96;

  Device device_;
  Buffer memory_{nullptr, nullptr};
  View<T> all_, view_;
};

}  // namespace canon::detail

namespace canon::testing {

/// Runs a case of Kernel on another back end, in any type, and checks it against the CPU in double.
template <class T, class Device, class Case>
class DeviceKernel {
 public:
  /// As a share of the largest entry. For 16-bit types that is four roundings, and for float it is what the CPU's
  /// gradients are held to.
  static constexpr double tolerance = std::same_as<T, Bf16> ? 4 * 0x1p-8 : std::same_as<T, F16> ? 4 * 0x1p-11 : 1e-4;

  /// Uploads random operands. With a `gap`, every matrix is strided and misaligned. `cpu` finds the expected values.
  DeviceKernel(const Case& spec, const Device& device, Index gap = 0, const Cpu& cpu = {})
      : case_(spec), shapes_(spec.shapes()), device_(device), host_(spec, cpu) {
    const Operands<double> host = host_.operands();
    for (std::size_t i = 0; i < shapes_.inputs.size(); ++i) {
      operands_.in.at(i) = mirror(stored_, host.in.at(i), gap);
      if (shapes_.inputs[i].gradient_added) {
        operands_.sum.at(i) = mirror(sums_, host.sum.at(i), gap);
      } else {
        operands_.gradient.at(i) = mirror(stored_, host.gradient.at(i), gap);
      }
    }
    operands_.y = mirror(stored_, host.y, gap);
    operands_.dy = mirror(stored_, host.dy, gap);
    operands_.saved = mirror(sums_, host.saved, gap);
    operands_.state = mirror(stored_, host.state, gap);
    operands_.dstate = mirror(stored_, host.dstate, gap);
    operands_.tokens = upload(shapes_.tokens);
    operands_.indices = upload(shapes_.indices);
    operands_.scalar = upload(std::vector{0.0});
  }

  /// Runs the forward pass, and checks no result.
  void forward() { case_.forward(runner(), operands_); }
  /// The same for the backward pass, which must follow a forward one.
  void backward() { case_.backward(runner(), operands_); }

  /// Runs each pass once, on a new DeviceKernel, and raises an Error if a result differs from the CPU's.
  void check() {
    const Operands<double> host = host_.operands();
    const Matrix<double> earlier_state(host.state);
    forward();
    host_.forward();
    compare("the output", stored_, operands_.y, host.y);
    compare("the updated state", stored_, operands_.state, host.state);
    for (std::size_t i = 0; i < shapes_.inputs.size(); ++i) {
      if (!shapes_.inputs[i].scratch) compare(detail::join("input ", i), stored_, operands_.in.at(i), host.in.at(i));
    }
    if constexpr (Kernel<double, Case>::has_backward) {
      set_state(earlier_state.view());
      backward();
      host_.backward();
      compare("the state's gradient", stored_, operands_.dstate, host.dstate);
      for (std::size_t i = 0; i < shapes_.inputs.size(); ++i) {
        if (shapes_.inputs[i].scratch) continue;
        compare(detail::join("gradient ", i), stored_, operands_.gradient.at(i), host.gradient.at(i));
        compare(detail::join("gradient ", i), sums_, operands_.sum.at(i), host.sum.at(i));
      }
    }
    double scalar = 0;
    device_.download(View<double>{&scalar, 1, 1}, {operands_.scalar, 1, 1});
    require(std::abs(scalar - *host.scalar) <= tolerance * std::abs(*host.scalar), "the scalar is ", scalar, ", not ",
            *host.scalar);
  }

 private:
  auto runner() {
    scratch_.reset();
    return [this](const auto& op) { device_.run(op, scratch_); };
  }

  /// On both sides.
  void set_state(View<const double> values) {
    if (!values) return;
    std::copy_n(values.data, values.size(), host_.operands().state.data);
    std::vector<T> rounded(values.size());
    std::transform(values.data, values.data + values.size(), rounded.begin(),
                   [](double value) { return T(static_cast<float>(value)); });
    device_.upload(operands_.state, {rounded.data(), values.rows, values.cols});
  }

  /// The host's values are rounded too, so that both sides start from the same numbers.
  template <class U>
  View<U> mirror(std::list<detail::DeviceMatrix<U, Device>>& owner, View<double> host, Index gap) {
    for (Index i = 0; i < host.size(); ++i) host.data[i] = static_cast<float>(U(static_cast<float>(host.data[i])));
    return owner.emplace_back(device_, host, gap).view();
  }

  template <class U>
  U* upload(const std::vector<U>& host) {
    if (host.empty()) return nullptr;
    const View<U> copy = lists_.matrix<U>(1, std::ssize(host));
    device_.upload(copy, {host.data(), 1, copy.cols});
    return copy.data;
  }

  template <class U>
  static void compare(const std::string& name, const std::list<detail::DeviceMatrix<U, Device>>& owner, View<U> view,
                      View<double> expected) {
    for (const auto& matrix : owner) {
      if (!view || matrix.view().data != view.data) continue;
      const double error = relative_difference(matrix.download().view(), expected);
      require(error <= tolerance, name, " is off by ", error, " of its largest entry");
    }
  }

  Case case_;
  Shapes shapes_;
  Device device_;
  Kernel<double, Case> host_;
  std::list<detail::DeviceMatrix<T, Device>> stored_;
  std::list<detail::DeviceMatrix<float, Device>> sums_;
  Arena lists_{Device::allocate}, scratch_{Device::allocate};
  Operands<T> operands_;
};

}  // namespace canon::testing

#include <canon/core/restore_macros.inc>
