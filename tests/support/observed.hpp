// What an Observer sees of one sequence.
#pragma once

#include <canon/testing/model_checks.hpp>
#include <map>

struct Observed : canon::detail::Observer<double> {
  using Matrix = canon::testing::Matrix<double>;
  using View = canon::View<const double>;
  std::map<canon::Index, Matrix> outputs, gates;
  std::vector<Matrix> mixings;

  Observed(canon::ModelRef<double> model, const canon::Parameters<double>& weights,
           std::span<const canon::Token> tokens) {
    canon::Arena arena(canon::Cpu::allocate);
    canon::Context<double, canon::Cpu> ctx{
        .weights = weights, .arena = arena, .tokens = tokens.data(), .observer = this};
    model(ctx, model.ends().embed(ctx, std::ssize(tokens)));
  }

  void block_output(canon::Index layer, View state) override { outputs[layer] = Matrix(state); }
  void stream_mixing(canon::Index /*layer*/, View maps) override { mixings.emplace_back(maps); }
  void memory_gates(canon::Index layer, View values) override { gates[layer] = Matrix(values); }
};
